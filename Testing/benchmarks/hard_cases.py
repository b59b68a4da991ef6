"""Make hard variants of the public sets: `python -m benchmarks.hard_cases FOLDER [NAME...]`.

Each is a set like the public ones, with `library` and `test`, in a sub-folder of its name. Those that come from the
one abdominal CT are model-labelled, and all their cases share its texture. They show whether a method finds an organ,
and say little of how exactly it outlines one.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from priorseg.geometry.grids import image_like
from priorseg.io import find_cases, read_image, read_segmentation, write_image

Pair = tuple[sitk.Image, sitk.Image]  # a scan and its label map
Cases = Iterator[tuple[str, str, Pair]]  # each with its part and its name

# TotalSegmentator's spleen, kidneys, gallbladder, liver, stomach, pancreas, adrenal glands, duodenum, aorta, vena cava
# and portal vein; its bowel, which moves but is not scored; and its lumbar vertebrae from L5 to L1.
_ORGANS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 19, 52, 63, 64)
_BOWEL = (18, 20)
_VERTEBRAE = (27, 28, 29, 30, 31)
_PARTS = {"library": 20, "test": 10}


def _public(data: Path, name: str, change: Callable[[Pair, np.random.Generator], Pair]) -> Cases:
    random = np.random.default_rng(0)
    for part in _PARTS:
        for files in find_cases(data / name / part):
            yield (
                part,
                files.name,
                change((read_image(files.images[0]), read_segmentation(files.labels).layers[0]), random),
            )


def _turn_header(pair: Pair, random: np.random.Generator) -> Pair:
    """The same voxels, under a header that is turned by up to 45 degrees about any axis and lies anywhere."""
    axis = random.normal(size=3)
    turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * random.uniform(20, 45), degrees=True).as_matrix()
    direction, origin = turn @ np.reshape(pair[0].GetDirection(), (3, 3)), random.uniform(-200, 200, 3)
    for image in pair:
        image.SetDirection(direction.ravel().tolist())
        image.SetOrigin(origin.tolist())
    return pair


def _resize(pair: Pair, random: np.random.Generator) -> Pair:
    """The same voxels at between half and twice their size, with a part of the field of view cut away."""
    scale, cuts = 2 ** random.uniform(-1, 1), random.uniform(0, 0.7, (2, 3))
    shape = sitk.LabelShapeStatisticsImageFilter()
    shape.Execute(pair[1] != 0)
    first, size = np.reshape(shape.GetBoundingBox(1), (2, 3))
    low, high = cuts[0] * first, cuts[1] * (pair[0].GetSize() - first - size)
    cropped = [sitk.Crop(image, low.astype(int).tolist(), high.astype(int).tolist()) for image in pair]
    for image in cropped:
        image.SetSpacing([scale * length for length in image.GetSpacing()])
    return cropped[0], cropped[1]


def _darken(pair: Pair, random: np.random.Generator) -> Pair:
    """In one case of four, the first structure has a third of its brightness."""
    if random.uniform() > 0.25:
        return pair
    inside = ndimage.gaussian_filter((sitk.GetArrayFromImage(pair[1]) == 1).astype(np.float32), 0.5)
    return image_like((sitk.GetArrayFromImage(pair[0]) * (1 - inside * 2 / 3)).astype(np.float32), pair[0]), pair[1]


def _add_lesion(pair: Pair, random: np.random.Generator) -> Pair:
    """In place of the outline, a dark lobed lesion of any size anywhere in the tissue of an ultrasound picture."""
    picture = sitk.GetArrayFromImage(pair[0])[0].astype(np.float32)
    radius = len(picture) * random.uniform(0.05, 0.16)
    echo = ndimage.gaussian_filter(picture, radius / 2)
    places = np.argwhere(echo > np.quantile(echo, 0.7))
    y, x = np.indices(picture.shape) - places[random.integers(len(places))].reshape(2, 1, 1)
    lobes = sum(random.normal(0, 0.06) * np.cos(k * np.arctan2(y, x) + random.uniform(0, 7)) for k in range(2, 7))
    inside = np.hypot(y * random.uniform(1, 1.6), x) < radius * (1 + lobes)
    share = ndimage.gaussian_filter(inside.astype(np.float32), random.uniform(0.03, 0.1) * radius)
    lesion = random.uniform(0.2, 0.55) * np.minimum(picture, 1.3 * echo)
    picture += share * (lesion - picture)
    return image_like(picture[None].astype(np.uint8), pair[0]), image_like(inside[None].astype(np.uint8), pair[0])


def _smooth_field(shape: tuple[int, ...], wavelength: float, size: float, random: np.random.Generator) -> np.ndarray:
    """A random displacement in voxels, shape (3, z, y, x), whose components have about this standard deviation."""
    nodes = np.ceil(np.divide(shape, wavelength)).astype(int) + 2
    field = random.normal(0, size, (3, *nodes)).astype(np.float32)
    for axis, length in enumerate(shape, 1):  # a spline along one axis at a time is far quicker than along all
        weights = ndimage.zoom(np.eye(nodes[axis - 1], dtype=np.float32), (1, length / nodes[axis - 1]), order=3)
        field = np.moveaxis(np.tensordot(field, weights, (axis, 0)), -1, axis)
    return field


def _slide_organs(ct: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Lift each organ out, leave fat behind, and put it back moved, turned, resized and with another enhancement.

    Neighbours share part of their motion, as with breathing. Small organs are put back last, and so stay whole.
    """
    movable = np.isin(labels, (*_ORGANS, *_BOWEL))
    lifted = ndimage.binary_dilation(movable)
    scan = np.where(ndimage.binary_erosion(lifted, iterations=1), -95, ct).astype(np.float32)
    moved, points = np.zeros_like(labels), np.indices(ct.shape, np.float32)
    breath = random.normal(0, (5, 1.5, 0.5))
    for value in sorted((*_ORGANS, *_BOWEL), key=lambda value: (value not in _BOWEL, -np.sum(labels == value))):
        own, is_vessel = labels == value, value in (52, 63)
        center = np.array(ndimage.center_of_mass(own))
        freedom = 0.4 if is_vessel else 1.0
        linear = Rotation.from_rotvec(random.normal(0, 0.12 * freedom, 3)).as_matrix()
        linear = linear * np.exp(random.normal(0, 0.12 * freedom) + random.normal(0, 0.08 * freedom, 3))
        shift = freedom * (breath + random.normal(0, (3, 1.7, 1.7)))
        source = np.einsum("ij,j...->i...", linear, points - (center + shift).reshape(3, 1, 1, 1))
        source += center.reshape(3, 1, 1, 1) + _smooth_field(ct.shape, 14, 4 if value in _BOWEL else freedom, random)
        inside = ndimage.map_coordinates(own.astype(np.float32), source, order=1, mode="nearest")
        where = inside > 0
        values = ndimage.map_coordinates(ct, source[:, where], order=1, mode="nearest") + random.normal(0, 15)
        scan[where] += inside[where] * (values - scan[where])
        moved[inside > 0.5] = value if value in _ORGANS else 0
    return scan, moved


def _patients(data: Path, values: tuple[int, ...]) -> Cases:
    """Bodies made from the one CT: each is bent in its own way, and has its own field of view and noise."""
    image = read_image(data / "abdomen-ct/images/example_ct.nii.gz")
    ct = sitk.GetArrayFromImage(image).astype(np.float32)
    given = sitk.GetArrayFromImage(read_image(data / "abdomen-ct/labels/example_ct.nii.gz")).astype(np.uint8)
    if values == _ORGANS:  # the CT ends within the liver, so its last slices are mirrored to give the organs room
        ct, given = (np.pad(array[35:], ((0, 14), (0, 0), (0, 0)), mode="reflect") for array in (ct, given))
    random = np.random.default_rng(0)
    for part, count in _PARTS.items():
        for number in range(count):
            scan, labels = _slide_organs(ct, given, random)
            if values == _VERTEBRAE:
                labels = np.where(np.isin(given, values), given, 0).astype(np.uint8)
                scan = np.where(ndimage.binary_dilation(labels > 0), ct, scan)
            source = np.indices(ct.shape, np.float32) + _smooth_field(ct.shape, 35, 2.5, random)
            source += _smooth_field(ct.shape, 8, 0.5, random)
            scan = ndimage.map_coordinates(scan, source, order=1, mode="nearest") + random.normal(0, 12, ct.shape)
            labels = ndimage.map_coordinates(labels, source, order=0, mode="nearest")
            box = np.s_[random.integers(20) :]
            if values == _VERTEBRAE:  # a spine's scan shows little else, and ends anywhere
                z, y, x = ndimage.find_objects(np.sign(labels))[0]
                first, last = max(z.start - random.integers(1, 30), 0), z.stop + random.integers(1, 12)
                box = np.s_[first:last, max(y.start - 8, 0) : y.stop + 8, x.start - 8 : x.stop + 8]
            pair = sitk.GetImageFromArray(scan[box].astype(np.int16)), sitk.GetImageFromArray(labels[box])
            spacing = np.array(image.GetSpacing()) * np.exp(random.normal(0, 0.07, 3))
            for own in pair:
                own.SetSpacing(spacing.tolist())
                own.SetDirection(image.GetDirection())
            yield part, f"{part}-{number:02}", pair


def enlarge(pair: Pair, random: np.random.Generator) -> Pair:
    """On 256 by 256 pixels with noise of their own, and 150 slices, of which the further ones are air."""
    scan, (columns, rows, _) = pair[0], pair[0].GetSize()
    grid = sitk.Image((256, 256, 150), sitk.sitkInt16)
    grid.SetDirection(scan.GetDirection())
    grid.SetSpacing((np.array(scan.GetSpacing()) * (*[max(columns, rows) / 256] * 2, 1)).tolist())
    voxels = sitk.GetArrayFromImage(sitk.Resample(scan, grid, defaultPixelValue=-1000))
    noisy = image_like((voxels + random.normal(0, 12, voxels.shape)).astype(np.int16), grid)
    return noisy, sitk.Resample(pair[1], grid, interpolator=sitk.sitkLabelLinear)


def _large_patients(data: Path) -> Cases:
    random = np.random.default_rng(0)
    return ((part, name, enlarge(pair, random)) for part, name, pair in _patients(data, _ORGANS))


SETS: dict[str, Callable[[Path], Cases]] = {
    "oblique-hearts": partial(_public, name="heart-cine", change=_turn_header),
    "resized-hearts": partial(_public, name="heart-cine", change=_resize),
    "darkened-hearts": partial(_public, name="heart-cine", change=_darken),
    "lesions": partial(_public, name="fetal-head-us", change=_add_lesion),
    "sliding-organs": partial(_patients, values=_ORGANS),
    "large-organs": _large_patients,
    "vertebrae": partial(_patients, values=_VERTEBRAE),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(SETS)}. Default: all.")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[3] / "shared" / "data")
    args = parser.parse_args()
    for name in args.names or SETS:
        for part, case, pair in SETS[name](args.data):
            for kind, image in zip(("images", "labels"), pair, strict=True):
                write_image(image, args.folder / name / part / kind / f"{case}.nrrd")


if __name__ == "__main__":
    main()
