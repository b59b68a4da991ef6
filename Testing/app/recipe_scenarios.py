"""Runs in Slicer: the manual's recipes for the Python console."""

import contextlib

import slicer

from app.driving import idle, open_module
from core.manual import run_recipe


def run(source, page, folder):
    """In an empty scene, and with `slicer` alone of the names that the console provides."""
    open_module()
    with contextlib.chdir(folder):
        run_recipe(source, page, slicer=slicer)
        idle()
