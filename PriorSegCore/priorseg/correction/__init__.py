"""Interactive correction: a click, a stroke or a redrawn slice changes a structure in 3D."""

from typing import TYPE_CHECKING

from priorseg.runtime import lazy

if TYPE_CHECKING:
    from priorseg.correction.drawn import correct as correct

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
