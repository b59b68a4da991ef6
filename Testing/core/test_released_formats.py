"""Libraries that a release has written must open whole in every later one. Never write these folders again."""

from pathlib import Path

import SimpleITK as sitk

from core.phantoms import dice, labels_of
from priorseg.library import open_library, segment

RELEASED = Path(__file__).with_name("released")


def test_a_version_1_library_opens_whole():
    """Five generated phantoms at a third of their resolution."""
    library = open_library(RELEASED / "library-1")
    assert (len(library.names), library.presegmented) == (5, {"phantom-01"})
    assert library.store.knowledge.mirror == ((0, 0), (1, 2), (2, 1))
    assert len(library.store.knowledge.corrector.networks) == 4
    case = library.case("phantom-03")
    assert [item.name for item in case.segmentation.segments] == ["Ventricle", "Right nucleus", "Left nucleus"]
    assert (case.image.GetSize(), case.image.GetPixelID()) == ((18, 21, 16), sitk.sitkUInt8)
    result = segment(case.image, library)
    assert len(result.used) == 10
    assert dice(labels_of(result), labels_of(case)) > 0.9
