"""Libraries of outlined cases, and segmentation from them."""

from priorseg.library.building import add_case, build_library, export_cases, remove_cases
from priorseg.library.cases import Library, library_from_cases, open_library
from priorseg.library.checking import check_library
from priorseg.library.segmenting import segment
from priorseg.library.suspects import find_suspects

__all__ = [
    "Library",
    "add_case",
    "build_library",
    "check_library",
    "export_cases",
    "find_suspects",
    "library_from_cases",
    "open_library",
    "remove_cases",
    "segment",
]
