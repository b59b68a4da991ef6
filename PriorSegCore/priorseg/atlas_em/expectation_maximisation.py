"""Atlas EM: fit each class's intensities under an atlas's priors, and label every voxel by its posterior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import SimpleITK as sitk

from priorseg.atlas_em.atlas import ProbabilisticAtlas, numbered
from priorseg.atlas_em.parameters import AtlasParameters, ClassSummary, Fixed
from priorseg.atlas_em.priors import Priors, anatomy_of, read_priors, some_voxels, tile_boxes, warp_priors
from priorseg.atlas_em.template_registration import register_template
from priorseg.atlas_em.tied_variances import tied_posteriors
from priorseg.errors import InputError
from priorseg.geometry.region import Region
from priorseg.geometry.size_units import SizeUnit, size_unit
from priorseg.intensity import bias, mixture, samples
from priorseg.intensity.bias import fit_bias
from priorseg.intensity.mixture import Mixture, estimate, fit
from priorseg.mrf.field import MAX_LABELS
from priorseg.mrf.parameters import SolverParameters
from priorseg.mrf.solvers import label_voxels
from priorseg.progress import SILENT, Progress
from priorseg.registration.midline import patient_side
from priorseg.result import Failure, FailureCode, Result
from priorseg.runtime.compilation import ensure_compiled
from priorseg.runtime.wording import counted
from priorseg.sampling.grid import Box, box_overlap, relative_box, whole_box, widened_box
from priorseg.sampling.scan import BACKGROUND
from priorseg.segments.laterality import side_of, with_side
from priorseg.segments.segmentation import Segment
from priorseg.selection import select

_SAMPLE, _SAMPLE_VALUES = 2**16, 2**22  # voxels, and at most voxels times classes
_REST_GAUSSIANS, _OUTSIDE_GAUSSIANS = 3, 3
_LEAST_OUTLIERS = 1e-4  # the least share of outliers while fitting, so that a stray value cannot widen a class
_ROUNDS = 30
TILE_VALUES = 2**22  # voxels times classes
_HALO = 4  # voxels round a tile that its random field also takes in
_SWEEPS = 10
_LEAST = np.float32(1e-30)
MAX_MAP_VALUES = 2**28  # the scan's voxels times segments, if probability maps are asked for: 1 GB
_LEAST_COVER = 0.1  # of the scan's anatomy; over less, a bias field follows the tissues themselves


@dataclass(frozen=True, eq=False)
class TissueModel:
    """The fitted intensities: a mixture whose `groups` index the priors' maps, and the bias field over their box.

    The variances of the `tied` groups, which have one Gaussian each, are tied where they meet.
    """

    mixture: Mixture
    bias_field: np.ndarray | None
    tied: tuple[int, ...] = ()

    def moments(self, group: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """A class's mean and standard deviation in each channel, or nothing if it has no Gaussian."""
        own = np.equal(self.mixture.groups, group)
        if not own.any():
            return (), ()
        weights, means = self.mixture.weights[own] + 1e-12, self.mixture.means[own]
        mean = np.average(means, axis=0, weights=weights)
        squares = self.mixture.covariances[own].diagonal(axis1=1, axis2=2) + (means - mean) ** 2
        return tuple(mean.tolist()), tuple(np.sqrt(np.average(squares, axis=0, weights=weights)).tolist())


def check_fixed(parameters: AtlasParameters, priors: int, channels: int) -> None:
    """Refuse fixed parameters that do not suit the atlas or the scan."""
    for name, fixed in ("means", parameters.means), ("deviations", parameters.deviations):
        if len(fixed) > priors:
            raise InputError(f"there are {len(fixed)} fixed {name}, but only {priors} priors")
        if any(len(values) not in (0, channels) for values in fixed):
            raise InputError(f"each of the fixed {name} needs one number for each of the scan's {channels} channels")


def fit_model(priors: Priors, parameters: AtlasParameters, bias: bool, progress: Progress) -> TissueModel:
    """Run the EM from the classes that the priors alone suggest."""
    progress.update(0, "Fitting the classes")
    chosen = _sample(priors)
    places = np.array(np.nonzero(chosen))
    values = np.ascontiguousarray(priors.selection.array[:, chosen])
    shares = np.array([item.at(places) for item in priors.maps])
    present = np.flatnonzero(shares.any(axis=1)).tolist()
    shares, scales = shares[present], samples.spreads(values)

    means, deviations = (_fixed_for(fixed, present) for fixed in (parameters.means, parameters.deviations))
    wanted = [parameters.gaussians] * (len(priors.maps) - 2) + [_REST_GAUSSIANS, _OUTSIDE_GAUSSIANS]
    counts = [1 if means[k] or deviations[k] else wanted[group] for k, group in enumerate(present)]
    groups = np.repeat(range(len(present)), counts).tolist()
    start = _initial_mixture(values, shares, counts, scales)
    for gaussian, k in enumerate(groups):
        if means[k]:
            start.means[gaussian] = means[k]
        if deviations[k]:
            start.covariances[gaussian] = np.diag(np.square(deviations[k]))
    mixture = replace(start, groups=tuple(groups)).with_outliers(values, max(parameters.outliers, _LEAST_OUTLIERS))
    settings: dict[str, Any] = {
        "priors": shares**parameters.prior_weight,
        "fixed_means": np.array([bool(means[k]) for k in groups]),
        "fixed_covariances": np.array([bool(deviations[k]) for k in groups]),
        "scales": scales,
    }
    field = None
    if bias:
        share = progress.part(0.05, 0.7)
        mixture, polynomial = fit_bias(values, chosen, mixture, parameters.bias_degree, progress=share, **settings)
        field = polynomial.array()
        values = values / field[:, chosen]
    mixture = fit(values, mixture, tolerance=1e-5, rounds=_ROUNDS, progress=progress.part(0.7, 1), **settings)
    density = mixture.outlier_density if parameters.outliers else 0.0
    mixture = replace(mixture, groups=tuple(present[k] for k in groups), outlier_density=density)
    tied = tuple(group for k, group in enumerate(present) if counts[k] == 1 and not deviations[k])
    return TissueModel(mixture, field, tied if parameters.tie_variances else ())


def _fixed_for(fixed: Fixed, present: list[int]) -> list[tuple[float, ...]]:
    return [fixed[group] if group < len(fixed) else () for group in present]


def _sample(priors: Priors) -> np.ndarray:
    """Marks half of the sample evenly, and half so that each class gets as many voxels, however small it is.

    The choice depends only on place, so the likelihood of the intensities needs no weights to undo it.
    """
    selection, present = priors.selection, [item for item in priors.maps if item.array.any()]
    size = min(_SAMPLE, _SAMPLE_VALUES // len(present))
    if selection.count <= size:
        return selection.mask
    probabilities = np.full(selection.mask.shape, size / 2 / selection.count, np.float32)
    for item in present:
        probabilities[item.box] += item.array * (size / 2 / len(present) / item.array.sum())
    return selection.scatter(
        np.random.default_rng(0).random(selection.count, np.float32) < selection.gather(probabilities)
    )


def _initial_mixture(values: np.ndarray, shares: np.ndarray, counts: list[int], scales: np.ndarray) -> Mixture:
    """Each class as its surest voxels have it. Its Gaussians take equal bands of the first channel."""
    values = values.clip(*np.quantile(values, (0.001, 0.999), axis=1, keepdims=True).astype(np.float32))
    order, rows = np.argsort(values[0], kind="stable"), []
    for row, count in zip(shares, counts, strict=True):
        sure, bands = (row / row.max()) ** 2, np.empty(len(row), int)
        bands[order] = np.minimum(count * np.cumsum(sure[order], dtype=float) / sure.sum(dtype=float), count - 1)
        rows += [sure * (bands == band) for band in range(count)]
    return estimate(values, np.array(rows), scales)


@dataclass(frozen=True, eq=False)
class VoxelLabels:
    """The labelling of the priors' box. `outputs` is 0 for the background, and `expected` sums each one's posterior."""

    outputs: np.ndarray
    confidence: np.ndarray
    expected: np.ndarray
    posteriors: np.ndarray | None


def label_by_posterior(
    priors: Priors, model: TissueModel, outputs: list[int], parameters: AtlasParameters, progress: Progress
) -> VoxelLabels:
    """`outputs` gives the number that each of the priors' classes is reported under, and last that of the outliers."""
    mask, count = priors.selection.mask, max(outputs) + 1
    posteriors = np.zeros((count - 1, *mask.shape), np.float32) if parameters.probabilities else None
    result = VoxelLabels(np.zeros(mask.shape, np.uint16), np.ones(mask.shape, np.float32), np.zeros(count), posteriors)
    tiles = list(tile_boxes(priors.maps, whole_box(mask.shape), TILE_VALUES, MAX_LABELS // 2))
    for number, tile in enumerate(tiles):
        progress.update(number / len(tiles), "Labelling")
        if not mask[tile].any():
            continue
        box = widened_box(tile, _HALO if parameters.smoothness else 0, mask.shape)
        inside = mask[box]
        local, shares = _posteriors(priors, model, box, outputs, parameters.prior_weight, progress.silent())
        if parameters.smoothness:
            shares = _smoothed(shares, inside, priors.selection.spacing, parameters.smoothness, progress.silent())
        own = np.zeros(inside.shape, bool)
        own[relative_box(tile, box)] = True
        shares = shares[:, own[inside]]
        result.outputs[tile][mask[tile]] = local[shares.argmax(axis=0)]
        result.confidence[tile][mask[tile]] = shares.max(axis=0)
        result.expected[local] += shares.sum(axis=1, dtype=float)
        for output, row in zip(local, shares, strict=True):
            if posteriors is not None and output:
                posteriors[output - 1][tile][mask[tile]] = row
    return result


def _posteriors(
    priors: Priors, model: TissueModel, box: Box, outputs: list[int], weight: float, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """The outputs that may occur in `box`, rising from 0, and their posteriors at its selected voxels."""
    inside, mixture, channels = priors.selection.mask[box], model.mixture, (slice(None), *box)
    rows = {}
    for group in sorted(set(mixture.groups)):
        if box_overlap(priors.maps[group].box, box):
            array = np.zeros(inside.shape, np.float32)
            priors.maps[group].add_to(array, box)
            rows[group] = array[inside]
    if not rows:
        return np.zeros(1, int), np.ones((1, np.count_nonzero(inside)), np.float32)
    values = priors.selection.array[channels]
    if model.bias_field is not None:
        values = values / model.bias_field[channels]
    values = np.array([row[inside] for row in values])
    kept = np.isin(mixture.groups, list(rows))
    groups = np.array(mixture.groups)[kept]
    nearby = replace(
        mixture,
        weights=mixture.weights[kept],
        means=mixture.means[kept],
        covariances=mixture.covariances[kept],
        groups=tuple(np.searchsorted(list(rows), groups).tolist()),
    )
    chances, tied = np.array(list(rows.values())), np.flatnonzero(np.isin(groups, model.tied))
    if len(tied) > 1:
        responsibilities = tied_posteriors(nearby, values, chances, weight, tied)
    else:
        responsibilities = nearby.posteriors(values, chances**weight, progress)
    targets = np.take(outputs, groups).tolist()
    local = np.unique([0, *targets, outputs[-1]])
    shares = np.zeros((len(local), values.shape[1]), np.float32)
    for target, row in zip(targets, responsibilities, strict=False):
        shares[np.searchsorted(local, target)] += row
    if mixture.outlier_density:  # what fits no class is background as far as the priors expect background there
        unlabelled = sum(row for group, row in rows.items() if not outputs[group])
        shares[0] += responsibilities[-1] * unlabelled
        shares[-1] += responsibilities[-1] * np.maximum(1 - unlabelled, 0)
    return local, shares.clip(0, 1, out=shares)


def _smoothed(
    shares: np.ndarray, inside: np.ndarray, spacing: np.ndarray, smoothness: float, progress: Progress
) -> np.ndarray:
    """The posteriors given the labels that a Potts field finds for each voxel's neighbours."""
    costs = np.zeros((len(shares), *inside.shape), np.float32)
    for cost, row in zip(costs, shares, strict=True):
        cost[inside] = -np.log(np.maximum(row, _LEAST))
    solver = SolverParameters(smoothness, solver="icm", sweeps=_SWEEPS)
    labels = label_voxels(costs, spacing, solver, inside=inside, progress=progress).labels
    faces = (np.array(inside.shape) > 1) / spacing
    for index, cost in enumerate(costs):
        holds = inside & (labels == index)
        for axis, face in enumerate(faces / (faces.max() or 1)):
            along, agreement = np.moveaxis(cost, axis, 0), np.moveaxis(holds, axis, 0) * np.float32(smoothness * face)
            along[1:] -= agreement[:-1]
            along[:-1] -= agreement[1:]
        shares[index] = np.where(shares[index] > 0, cost[inside], np.inf)
    shares = np.exp(shares.min(axis=0) - shares)
    return shares / shares.sum(axis=0)


def check_named_side(result: Result, image: sitk.Image) -> Result:
    """The result of an atlas that shows far less than the scan. It fails, renamed, if it lies on the other side."""
    segmentation = result.segmentation
    named = [segment for segment in segmentation.segments if side_of(segment)]
    if len(set(map(side_of, named))) != 1:
        return result
    side = patient_side(image, reduce(sitk.Or, (segmentation.layers[0] == segment.value for segment in named)))
    if side is None or side is side_of(named[0]):
        return result
    segments = tuple(with_side(segment, side) if segment in named else segment for segment in segmentation.segments)
    failure = result.failure or Failure(
        FailureCode.WRONG_SIDE, f"this place is on the patient's {side}, so it is not {named[0].title}"
    )
    return replace(result, output=replace(segmentation, segments=segments), failure=failure)


def atlas_em(
    image: sitk.Image,
    atlas: ProbabilisticAtlas,
    parameters: AtlasParameters | None = None,
    *,
    mask: sitk.Image | None = None,
    region: Region | None = None,
    progress: Progress = SILENT,
) -> Result:
    """Atlas-based EM classification: a Gaussian mixture whose class weights at each voxel are an atlas's priors.

    The atlas's template is registered to the scan, and expectation-maximisation fits each class's intensities.

    Parameters
    ----------
    image
        A 3D image, or a 2D one that is one voxel deep, with a component for each channel. Its contrast may differ from
        the template's.
    atlas
        Where each class is likely to be.
    parameters
        How the atlas is registered, what is fitted, and what comes out.
    mask, region
        Only voxels within both are fitted and labelled. The registration still sees the whole scan.
    progress
        Receives reports, and can cancel.

    Returns
    -------
    Result
        It has `confidence`, `probabilities` if asked for, the map `bias_field` if one was fitted, and `classes`, a
        `ClassSummary` for each segment. A scan that the template does not fit still gives labels, so check `failure`.
        Its code is one of those of `register`, "wrong-side" or "empty".

    Notes
    -----
    Departures from the paper: what the priors leave over is a class of several Gaussians, so the scan needs no mask;
    the priors are raised to a power; the mixture is fitted to a sample of the voxels; classes are labelled with tied
    variances where their priors meet; and the random field is a Potts field of fixed strength, applied once the mixture
    has converged. A tie goes to the background, or else to the earlier prior.

    References
    ----------
    - Van Leemput K, Maes F, Vandermeulen D, Suetens P. Automated model-based tissue classification of MR images of the
      brain. IEEE Transactions on Medical Imaging 18, 1999.

    Examples
    --------
    >>> from priorseg import read_image
    >>> from priorseg.atlas_em import ProbabilisticAtlas, atlas_em
    >>> priors = [read_image("grey.nii.gz"), read_image("white.nii.gz")]
    >>> atlas = ProbabilisticAtlas.named(read_image("template.nii.gz"), priors, ["Grey matter", "White matter"])
    >>> result = atlas_em(read_image("scan.nii.gz"), atlas)
    >>> grey, white = result.classes
    >>> result.failure, grey.mean < white.mean
    (None, True)
    """
    ensure_compiled(progress)
    parameters = parameters or AtlasParameters()
    segments, outputs = _outputs(atlas, parameters)
    check_fixed(parameters, len(atlas.priors), image.GetNumberOfComponentsPerPixel())
    if parameters.probabilities and len(segments) * image.GetNumberOfPixels() > MAX_MAP_VALUES:
        raise InputError(
            f"{len(segments)} probability maps are past the limit of {MAX_MAP_VALUES:,} values; "
            "crop the scan, or use the confidence map"
        )
    selection = select(image, mask, region)
    mixture.check_channels(selection.array)
    sources, notes = read_priors(atlas, parameters.prior_blur, progress.part(0, 0.03))
    anatomy = None if atlas.template is None else anatomy_of(atlas.template)
    present, has_sides = [item for item in sources if item], any(map(side_of, atlas.segments))
    share = progress.part(0.03, 0.7)
    alignment = register_template(
        image, atlas.template, anatomy, present, parameters, has_sides=has_sides, progress=share
    )
    failure = alignment.failure
    try:
        share = progress.part(0.7, 0.75)
        priors = warp_priors(
            image, selection, sources, anatomy, alignment.warp, label_rest=parameters.label_remainder, progress=share
        )
    except InputError as error:
        raise InputError(failure or str(error)) from None
    selection = priors.selection
    if (selection.values.min(axis=1) == selection.values.max(axis=1)).all():
        raise InputError("the scan has the same value wherever the priors lie, so there is nothing to classify")
    model = fit_model(priors, parameters, _wants_bias(image, priors, parameters), progress.part(0.75, 0.88))
    labels = label_by_posterior(priors, model, outputs, parameters, progress.part(0.88, 0.98))

    sizes = np.bincount(labels.outputs.ravel(), minlength=len(segments) + 1)
    voxel_ml, classes = float(np.prod(selection.spacing) / 1000), []
    for output, segment in enumerate(segments, 1):
        volume_ml, expected_ml = float(sizes[output]) * voxel_ml, float(labels.expected[output]) * voxel_ml
        mean, deviation = model.moments(outputs.index(output))
        classes.append(ClassSummary(segment.title, volume_ml, expected_ml, mean, deviation))
    empty = [segment.title for segment, size in zip(atlas.segments, sizes[1:], strict=False) if not size]
    if not sizes[1:].any():
        failure = failure or Failure(FailureCode.EMPTY, "none of the atlas's classes was found in the scan")
    elif empty:
        notes.append(f"no voxel was given to {', '.join(empty)}")
    values = [0, *(segment.value for segment in segments)]
    table = np.array(values, np.min_scalar_type(max(values) if min(values) == 0 else min(*values, -max(values) - 1)))
    field = model.bias_field
    result = Result(
        selection.segmentation(table[labels.outputs], segments),
        confidence=selection.image(labels.confidence, fill=1),
        probabilities=() if labels.posteriors is None else tuple(map(selection.image, labels.posteriors)),
        failure=failure,
        notes=(*atlas.notes, *selection.notes, *alignment.notes, *notes),
        summary=_summary(segments, classes, size_unit(image)),
        maps={"bias_field": None if field is None else selection.image(field if len(field) > 1 else field[0], fill=1)},
        figures={"classes": tuple(classes)},
        assessed={},  # the posteriors are as sure under a misplaced atlas
    )
    if alignment.is_crop:
        result = check_named_side(result, image)
    progress.update(1, "Done")
    return result


def _summary(segments: Sequence[Segment], classes: Sequence[ClassSummary], unit: SizeUnit) -> tuple[str, ...]:
    lines = [counted(len(classes), "label")]
    for segment, own in zip(segments, classes, strict=True):
        facts = [unit.text(own.volume_ml, 5), f"expected {unit.text(own.expected_ml, 5)}"]
        for name, values in ("mean", own.mean), ("deviation", own.deviation):
            if values:
                facts.append(f"{name} {'/'.join(f'{value:.5g}' for value in values)}")
        lines.append(f"  {segment.value} {segment.title}: {'; '.join(facts)}")
    return tuple(lines)


def _outputs(atlas: ProbabilisticAtlas, parameters: AtlasParameters) -> tuple[tuple[Segment, ...], list[int]]:
    """The result's segments, and which of them, from 1, takes each prior, the rest, the outside and the outliers."""
    count, names = len(atlas.segments), []
    rest = outliers = 0
    if parameters.label_remainder:
        names.append("Remainder")
        rest = count + len(names)
    if parameters.outliers > 0:
        names.append("Outliers")
        outliers = count + len(names)
    first = max(0, *(segment.value for segment in atlas.segments)) + 1
    return (*atlas.segments, *numbered(names, first)), [*range(1, count + 1), rest, 0, outliers]


def _wants_bias(image: sitk.Image, priors: Priors, parameters: AtlasParameters) -> bool:
    if parameters.bias_field != "auto":
        return parameters.bias_field == "on"
    sample = np.nan_to_num(some_voxels(image).astype(float), posinf=0, neginf=0)
    low, high = np.quantile(sample, (0.01, 0.99), axis=0)
    # A gain presumes that 0 means no signal. Noise and interpolation reach only a little below that.
    if parameters.means or len(low) > bias.MAX_CHANNELS or (low < -0.25 * high).any():
        return False
    anatomy = (sample > BACKGROUND * high).any(axis=1).mean() * image.GetNumberOfPixels()
    return bool(sum(item.array.sum() for item in priors.maps[:-2]) > _LEAST_COVER * anatomy)
