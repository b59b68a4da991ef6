"""Potts random fields, and the graph cut from strokes."""

from priorseg.lazy import exports

__getattr__ = exports(__name__, mrf="labelling", cut_from_strokes="strokes", label_voxels="solving")
