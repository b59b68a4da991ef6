"""Rigid, affine and diffeomorphic registration."""

from priorseg.lazy import exports

__getattr__ = exports(__name__, register="pair", Transform="transform", RegistrationParameters="parameters")
