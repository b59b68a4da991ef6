from priorseg.demo import make_cases
from priorseg.io import write_image, write_segmentation


def write_phantoms(root):
    """Write `scan.nrrd`, and a `library` of four other phantoms."""
    target, *cases = make_cases(5)
    write_image(target.image, root / "scan.nrrd")
    for folder in ("images", "labels"):
        (root / "library" / folder).mkdir(parents=True)
    for case in cases:
        write_image(case.image, root / "library" / "images" / f"{case.name}.nrrd")
        write_segmentation(case.segmentation, root / "library" / "labels" / f"{case.name}.seg.nrrd")
    return root
