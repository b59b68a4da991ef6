"""The priors on a scan's voxels, completed by two classes for what they leave over.

The *rest* is the remainder within the template's anatomy, such as fluid beside grey and white matter. The *outside*
lies beyond that anatomy: skull and scalp, if the template has been stripped of them. These come last, in this order.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import SimpleITK as sitk

from priorseg.atlas_em import maps
from priorseg.atlas_em.maps import Map
from priorseg.atlas_em.masking import blank_voxels
from priorseg.atlas_em.sources import FAINT, Source, carry, check_size, find_boxes
from priorseg.errors import InputError
from priorseg.progress import Progress
from priorseg.sampling import Warp, boxes
from priorseg.sampling.grid import Box, bounding_box
from priorseg.selection import Selection


@dataclass(frozen=True, eq=False)
class Priors:
    """The voxels that some labelled class may take, and each class's prior over their box. Priors are 0 off them."""

    selection: Selection
    maps: list[Map]


def lay_priors(
    image: sitk.Image,
    selection: Selection,
    sources: list[Source | None],
    anatomy: Source | None,
    warp: Warp,
    label_rest: bool,
    progress: Progress,
) -> Priors:
    """Carry the priors onto the selected voxels. `anatomy` marks the template's; without it, all voxels are within."""
    grid = selection.frame.grid.cropped(selection.box)
    *reaches, anatomy_box = find_boxes([*sources, anatomy], warp, grid)
    everything = boxes.whole(grid.shape)
    wanted = [box for box in (*reaches, label_rest and (anatomy_box if anatomy else everything)) if box]
    check_size(sum(prod(boxes.shape_of(box)) for box in wanted))
    _check_found(bool(wanted))
    part = boxes.union(wanted)
    grid, laid = grid.cropped(part), []
    for index, (source, box) in enumerate(zip(sources, reaches, strict=True)):
        progress.update(index / len(sources), "Laying the priors")
        empty = Map.trimmed(np.zeros((0, 0, 0), np.float32))
        laid.append(carry(source, warp, grid, boxes.relative(box, part)) if source and box else empty)
    claimed, within = maps.total(laid, grid.shape), np.ones(grid.shape, np.float32)
    if anatomy is not None:
        within = maps.total([carry(anatomy, warp, grid, boxes.whole(grid.shape))], grid.shape)

    mask = selection.mask[part] & ((claimed + within if label_rest else claimed) > 0)
    tight = bounding_box(mask)
    _check_found(tight is not None)
    assert tight is not None
    part, claimed, within, mask = boxes.absolute(tight, part), claimed[tight], within[tight], mask[tight].copy()
    array = np.ascontiguousarray(selection.array[(slice(None), *part)])
    selection = replace(selection, box=boxes.absolute(part, selection.box), mask=mask, array=array)
    factor = mask / np.maximum(claimed, 1)
    laid = [_scaled(Map(boxes.relative(item.box, tight), item.array), factor) for item in laid]
    rest = within - claimed
    laid.append(Map.trimmed(rest * (mask & (rest >= FAINT))))
    if (blank := blank_voxels(image, array)) is not None:
        laid = [_without(item, blank) for item in laid]
        factor = np.where(blank, 1 / np.maximum(maps.total(laid, mask.shape), FAINT), np.float32(1))
        laid = [_scaled(item, factor) for item in laid]
    outside = 1 - maps.total(laid, mask.shape)
    return Priors(selection, [*laid, Map.trimmed(outside * (mask & (outside >= FAINT)))])


def _scaled(item: Map, factor: np.ndarray) -> Map:
    box: Box = boxes.overlap(item.box, boxes.whole(factor.shape)) or boxes.NOWHERE
    array = np.zeros(boxes.shape_of(box), np.float32)
    item.add_to(array, box)
    return Map.trimmed(array * factor[box], box)


def _without(item: Map, blank: np.ndarray) -> Map:
    """A class cannot lie where the scan is blank, unless most of it does, as a prior for the background would."""
    kept = item.array * ~blank[item.box]
    return item if kept.sum() < item.array.sum() / 2 else Map(item.box, kept)


def _check_found(found: bool) -> None:
    if not found:
        raise InputError("none of the priors lies on the scan, or within its mask or region")
