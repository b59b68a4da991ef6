"""Arrays in the form that kernels want, and the ways to smooth and resample them.

Each image gets a *frame*: millimetres along its own voxel axes, in (z, y, x) order, after those axes have been permuted
and flipped to lie nearest to the patient's. Nothing is interpolated to get there, and the way an image was stored does
not change any result.
"""

from priorseg.sampling.frames import Frame
from priorseg.sampling.grid import Grid
from priorseg.sampling.matrices import transform_points
from priorseg.sampling.scan import Scan
from priorseg.sampling.volume import Volume, blur, isotropic_blur
from priorseg.sampling.warping import Warp

__all__ = ["Frame", "Grid", "Scan", "Volume", "Warp", "blur", "isotropic_blur", "transform_points"]
