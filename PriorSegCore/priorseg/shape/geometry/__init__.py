"""Closed surfaces and outlines, and the ways between them, masks and signed distances.

Points have shape (n, 3), in (z, y, x) millimetres. A 2D shape has z = 0, and line pieces in place of triangles.
"""

from priorseg.shape.geometry.distances import signed_distance
from priorseg.shape.geometry.extraction import extract_surface, well_composed
from priorseg.shape.geometry.remeshing import remesh
from priorseg.shape.geometry.surface import Surface

__all__ = ["Surface", "extract_surface", "remesh", "signed_distance", "well_composed"]
