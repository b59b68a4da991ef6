"""Level-set segmentation with a statistical shape prior: align the mean shape, fit densities, and move a front."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from priorseg.assessment import Assessment, notes_on_concerns
from priorseg.errors import InputError
from priorseg.intensity.lcg import DensityPlot
from priorseg.numerics import expit
from priorseg.progress import SILENT, Progress
from priorseg.result import Result
from priorseg.sampling import Frame, Grid, Volume, Warp
from priorseg.segments.segmentation import Segment, Segmentation
from priorseg.shape.active.asm import fit_shape
from priorseg.shape.initialization.localization import Points, localize
from priorseg.shape.levelset.alignment import AlignedShape, align_mean_shape
from priorseg.shape.levelset.densities import RegionEvidence, distance_log_odds
from priorseg.shape.levelset.front import Front, InitialFront, evolve_front
from priorseg.shape.levelset.prior import BAYES, DistancePrior
from priorseg.shape.levelset.quality_control import check_front, check_placement
from priorseg.shape.model import ShapeModel, as_segmentation, describe_size
from priorseg.shape.parameters import UNFITTED_START, LevelSetParameters
from priorseg.shape.sides import check_side

_GREY_ALONE = (0, 1, 0)  # the calibration that ignores the shape
_SMOOTHING = 0.3  # voxels; the paper's epsilon, which it leaves open. This much just removes a lone pixel in 2D.


def level_set(
    image: sitk.Image,
    model: ShapeModel,
    parameters: LevelSetParameters | None = None,
    *,
    seeds: Points = (),
    start: Segmentation | None = None,
    progress: Progress = SILENT,
) -> Result:
    """Segment a structure by a level set with a statistical shape prior.

    The model's mean shape is aligned with the scan. A front then moves outward where a voxel's grey level and its
    signed distance from that shape say that it is inside, and inward elsewhere, until it stops. It suits structures
    that differ from their surroundings, and follows thin parts and separate pieces that an active shape cannot.

    Parameters
    ----------
    image
        A 2D or 3D scan. It needs as many channels as the model's images had, and may have any if there were none.
    model
        From `train_model` or `load_model`.
    parameters
        The alignment, the first front, the densities and the formulation. None takes the defaults.
    seeds
        Points in or near the structure, in LPS millimetres. Without any, the structure is searched for.
    start
        A segment on any grid, as the first front. It also serves as a seed.
    progress
        Receives the progress, and may cancel.

    Returns
    -------
    Result
        The model's segment, and a `confidence` map. Its figures are `densities`, a `DensityPlot` by title for the grey
        levels and for the distance, and the front's `iterations`. Check `failure`: a scan that the model does not fit
        still gives labels.

    Notes
    -----
    The level-set function follows `d(phi)/dt = F |grad phi|` in a narrow band. For a voxel with the grey level `q` and
    the distance `d`, where the front has the curvature `k` in voxels, the paper's outward speed is

        F = v - epsilon k,  v = 1 if p(q | in) p(d | in) > p(q | out) p(d | out), and else -1

    Each density is a linear combination of Gaussians (LCG). By default, the speed here has the sign of

        a log(P(in | d) / P(out | d)) + b log(p(q | in) / p(q | out)) + c - k

    This departs from the paper in three ways, which `LevelSetParameters(formulation="paper")` undoes:

    - The decision keeps its strength. Clear evidence then keeps a thin part, and weak evidence is smoothed.
    - The classes' shares count, and training sets `a`, `b` and `c`, since the alignment has already used the grey
      levels, and outlines do not always follow them.
    - Each class has its own grey-level histogram, in which a voxel counts by its probability. The paper splits one
      histogram into two classes, which fails where the surroundings are both darker and brighter.

    These departures hold for both formulations:

    - The model is warped to the scan, whose voxels are thus never interpolated. The warp is diffeomorphic, unless
      `alignment="bspline"` asks for the paper's free-form deformation.
    - The mean shape is the mean of distance maps. The paper's mean of nearest points leans toward the first case.
    - Only a band round the mean shape is counted and labelled. The distance's odds are made to rise with the distance,
      and both log odds are bounded.
    - The step levels off as the speed grows. The paper gives no value for `epsilon`, which here is 0.3.

    References
    ----------
    - Anonymous. Level set segmentation using statistical shape priors. CVPR submission 193, undated.
    - Osher S, Sethian JA. Fronts propagating with curvature-dependent speed: algorithms based on Hamilton-Jacobi
      formulations. Journal of Computational Physics 79, 1988. https://doi.org/10.1016/0021-9991(88)90002-2
    - Rueckert D, Sonoda LI, Hayes C, Hill DLG, Leach MO, Hawkes DJ. Nonrigid registration using free-form
      deformations: application to breast MR images. IEEE Transactions on Medical Imaging 18, 1999.
      https://doi.org/10.1109/42.796284

    Examples
    --------
    >>> from priorseg.io import read_image
    >>> from priorseg.shape import level_set, load_model
    >>> result = level_set(read_image("scan.nii.gz"), load_model("model.npz"))
    >>> print(result.failure)
    None
    >>> list(result.densities)
    ['Grey level', 'Signed distance (mm)']
    """
    parameters = parameters or LevelSetParameters()
    notes: tuple[str, ...] = ()
    if start is None and parameters.front == "fitted":
        fitted = fit_shape(image, model, seeds=seeds, progress=progress.part(0, 0.3))
        progress = progress.part(0.3, 1)
        if fitted.failure:
            notes = (UNFITTED_START,)
        else:
            start = fitted.segmentation
    initial = None if start is None else InitialFront.of(start, model.segment, image, model.to_patient[0])
    if initial and not len(seeds):
        seeds = initial.seed[None]
    localization = localize(image, model, seeds, progress=progress.part(0, 0.3))
    aligned = align_mean_shape(localization, model, parameters.alignment, progress.part(0.3, 0.85))
    progress.update(0.85, "Fitting the densities")
    evidence, odds, plots = region_log_odds(aligned, model.prior, parameters)
    grid, frame = aligned.scan.grid, localization.scan.frame
    phi = odds if parameters.front == "decision" else aligned.distance / np.float32(model.voxel)
    if initial:
        phi = initial.on(grid)
    if parameters.formulation == "paper":
        # The curvature has the weight 1 in `evolve_front`, so the paper's speed is divided by epsilon.
        decision = np.where(odds > 0, 1 / _SMOOTHING, -1 / _SMOOTHING)
        front = replace(evolve_front(phi, decision, grid, progress=progress.part(0.9, 1)), odds=odds)
    else:
        front = evolve_front(phi, odds, grid, progress=progress.part(0.9, 1))

    failure, concerns = check_placement(localization, model)
    failure = failure or check_front(front, aligned, evidence, model.prior)
    side = check_side(localization, model, failure, progress.silent())
    if not np.array_equal(grid.spacing, frame.grid.spacing):
        notes += (f"the structure covers so many voxels that the front moved on ones of {grid.voxel_width:.2g} mm",)
    assessed = {side.segment: Assessment(concerns=concerns)}  # a front is as sure of a wrong boundary as of the right
    notes = (*side.notes, *notes, *notes_on_concerns(assessed))
    segmentation, confidence, voxels = _on_scan_grid(front, grid, frame, side.segment)
    return Result(
        segmentation,
        confidence=confidence,
        failure=side.failure,
        notes=notes,
        summary=(describe_size(side.segment, voxels, image),),
        figures={"densities": plots, "iterations": front.iterations},
        assessed=assessed,
    )


def region_log_odds(
    aligned: AlignedShape, prior: DistancePrior, parameters: LevelSetParameters
) -> tuple[RegionEvidence, np.ndarray, dict[str, DensityPlot]]:
    """The evidence in the band, the log odds that it gives each voxel, and the plots of its densities."""
    band, plain = aligned.distance > -prior.reach, parameters.densities == "plain"
    if not band.any():
        raise InputError("the model's shape falls outside the scan, which may not show the structure")
    alignment = 1 if aligned.is_deformed else 0
    paper = parameters.formulation == "paper"
    calibration = BAYES if paper else prior.calibration[alignment]
    table, distances = distance_log_odds(prior.counts[alignment], prior.centers, plain, equal_priors=paper)
    evidence = RegionEvidence.of(aligned.scan, aligned.distance, band, (prior.centers, table), plain, bimodal=paper)
    several = len(evidence.plots) > 1
    plots = {f"Colour axis {k + 1}" if several else "Grey level": plot for k, plot in enumerate(evidence.plots)}
    if parameters.shape_prior:
        return evidence, evidence.odds(calibration), plots | {"Signed distance (mm)": distances}
    return evidence, evidence.odds(_GREY_ALONE), plots


def _on_scan_grid(front: Front, grid: Grid, frame: Frame, segment: Segment) -> tuple[Segmentation, sitk.Image, int]:
    """The labels, the confidence, and the number of voxels inside."""
    box = frame.grid.box(grid.corners(), 0)
    fields = Volume(np.array([front.phi, front.odds]), grid)
    same = frame.grid.cropped(box).shape == grid.shape
    phi, odds = fields.array if same else Warp().resample(fields, frame.grid.cropped(box)).values
    confidence = frame.image(expit(np.where(phi > 0, odds, -odds)), box, fill=1)
    return as_segmentation(segment, phi > 0, frame, box), confidence, int(np.count_nonzero(phi > 0))
