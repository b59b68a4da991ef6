"""The active shape model (ASM): fit a shape model to a scan, and refit it through the user's points."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from priorseg.assessment import Assessment, notes_on_concerns
from priorseg.errors import InputError
from priorseg.numerics import expit
from priorseg.progress import SILENT, Progress
from priorseg.result import Failure, FailureCode, Result
from priorseg.sampling import Scan, transform_points
from priorseg.sampling.matrices import MIRROR
from priorseg.segments.segmentation import Segment
from priorseg.shape.active.boundary_search import BoundarySearch
from priorseg.shape.active.quality_control import check_boundary_points, check_fit
from priorseg.shape.active.restarts import fit_with_restarts
from priorseg.shape.geometry import Surface
from priorseg.shape.initialization.localization import Points, concerns_if_cut_off, localize, points_in_frame
from priorseg.shape.model import ShapeModel, as_segmentation, describe_size
from priorseg.shape.parameters import FitParameters
from priorseg.shape.results import ShapeFit
from priorseg.shape.sides import check_side

_CERTAIN = 4  # deviations from the surface
_LOGISTIC = 1.7  # makes the logistic function follow a Gaussian's distribution
_NARROWEST = 1.5  # voxels; the least width of the bump round a boundary point
_WIDTH_PER_MM = 0.5  # what each mm between the point and the surface adds to that width
_REFIT_ROUNDS = 4  # each with narrower bumps than the last


def fit_shape(
    image: sitk.Image,
    model: ShapeModel,
    parameters: FitParameters | None = None,
    *,
    seeds: Points = (),
    boundary: Points = (),
    progress: Progress = SILENT,
) -> Result:
    """Segment a structure with an active shape model (ASM).

    The mean shape is placed in the scan. Each point of its surface then looks for the boundary along its normal, and
    the pose and the modes are fitted to what the points find, from coarse to fine. To correct a fit point by point, use
    `Fitter`.

    Parameters
    ----------
    image
        A 3D scan, or a 2D one that is one voxel deep, with as many channels as the model's cases.
    model
        From `train_model` or `load_model`.
    parameters
        The start, the boundary search and the limit on the modes. None takes the defaults.
    seeds
        Points in or near the structure, in LPS millimetres. Without any, the whole scan is searched.
    boundary
        Points that the surface must pass through, in LPS millimetres.
    progress
        Receives the progress, and may cancel.

    Returns
    -------
    Result
        The model's segment, and a `confidence` map. Its figure `pose` is the fitted surface: a `mesh`, the modes'
        `scores` in standard deviations, and each point's `expected_error` in mm. Check `failure`: a scan that the model
        does not fit still gives a shape.

    Notes
    -----
    By default this departs from Cootes's method in three ways:

    - Small neural networks, shared by all points, find the boundary in each profile.
    - What they find is weighed against a guide: the mean shape, warped by registering the model's mean image deformably
      with the scan. The guide holds the surface where no boundary can be seen. A doubtful fit is tried again without
      it, from shifted starts.
    - At the end the surface settles: it leaves the model to follow the boundary.

    `FitParameters(search="classical")` drops all three: each point seeks the largest gradient, preferring a near one
    whose sign is that in the training images, and the result is an instance of the model.

    With every search, the pose is affine with a prior against stretching, and not a similarity transform. Pose and
    modes are fitted together, with a Gaussian prior on the modes and Cauchy weights against outliers. Boundary points
    move the surface by Gaussian-process regression.

    References
    ----------
    - Cootes TF, Taylor CJ, Cooper DH, Graham J. Active shape models: their training and application. Computer Vision
      and Image Understanding 61, 1995. https://doi.org/10.1006/cviu.1995.1004

    Examples
    --------
    >>> from priorseg.io import read_image
    >>> from priorseg.shape import fit_shape, load_model
    >>> result = fit_shape(read_image("scan.nii.gz"), load_model("model.npz"), seeds=[(26, 18, -14)])
    >>> print(result.failure)
    None
    >>> [segment.value for segment in result.segmentation.segments]
    [2]
    """
    fitter = Fitter(image, model, parameters)
    fitter.place(seeds, progress=progress)
    fitter.refit(boundary)
    return fitter.result()


@dataclass(frozen=True, eq=False)
class _FitState:
    """A fit with what refitting needs: its `surface` and the displacements of its `modes`, in the scan's frame."""

    surface: Surface
    modes: np.ndarray
    pose: ShapeFit
    segment: Segment


class Fitter:
    """An active shape model on one scan, for interactive use: `place` it, `refit` it at will, and take the `result`.

    `fit_shape` does the three in turn, and describes the method. A refit takes milliseconds.

    Parameters
    ----------
    image
        A 3D scan, or a 2D one that is one voxel deep, with as many channels as the model's cases.
    model
        From `train_model` or `load_model`.
    parameters
        The start, the boundary search and the limit on the modes. None takes the defaults.

    Examples
    --------
    >>> from priorseg.io import read_image
    >>> from priorseg.shape import Fitter, load_model
    >>> fitter = Fitter(read_image("scan.nii.gz"), load_model("model.npz"))
    >>> pose = fitter.place([(26, 18, -14)])
    >>> corrected = fitter.refit([(31, 20, -14)])
    >>> corrected.mesh.points.shape == pose.mesh.points.shape
    True
    >>> print(fitter.result().failure)
    None
    """

    def __init__(self, image: sitk.Image, model: ShapeModel, parameters: FitParameters | None = None) -> None:
        self._image, self._model, self._parameters = image, model, parameters or FitParameters()
        if self._parameters.search == "profiles" and model.boundary_model is None:
            raise InputError("the model was trained without images, so it has no profiles; search by gradient")
        self._scan = Scan(image, like=model.to_patient[0])
        self._initial: _FitState | None = None
        self._latest: _FitState | None = None

    def place(self, seeds: Points = (), *, progress: Progress = SILENT) -> ShapeFit:
        """Find the structure, and fit pose and modes to it. This forgets any boundary points.

        Parameters
        ----------
        seeds
            Points in or near the structure, in LPS millimetres. Without any, the whole scan is searched.
        progress
            Receives the progress, and may cancel.

        Returns
        -------
        ShapeFit
            The surface's `mesh`, the modes' `scores`, each point's `expected_error`, a `failure` if any, and `notes`.
        """
        model, parameters = self._model, self._parameters
        localization = localize(self._scan, model, seeds, parameters.start, parameters.seed, progress.part(0, 0.5))
        # A mirror image of the model is sought in the mirror image of the scan, so that the model stays as it is.
        flip = MIRROR if localization.mirrored else np.eye(4)
        nearby, start = localization.mirror_if_needed(localization.nearby), flip @ localization.matrix @ flip
        search = BoundarySearch.of(
            model, nearby, start, localization.metric, parameters.search, progress.part(0.5, 0.7)
        )
        state, surface = fit_with_restarts(search, parameters, progress.part(0.7, 1))

        failure = localization.failure or check_fit(search, state, surface, localization.seeds @ flip[:3, :3])
        side = check_side(localization, model, failure, progress.silent())
        notes = side.notes
        if len(seeds) > len(localization.seeds):
            notes += (f"the {parameters.start} start does not use seeds",)
        if model.boundary_model and not search.same_contrast:
            notes += ("the scan's contrast differs from the model's, so the result is less exact than usual",)
        if model.template is None:
            notes += ("the model was trained without images, so any outline of this shape attracts it",)
        expected_error = search.expected_error(surface, state)
        surface = localization.mirror_if_needed(surface)
        pose = ShapeFit(surface.mesh(self._scan.frame.to_patient), state.scores, expected_error, side.failure, notes)
        self._initial = self._latest = _FitState(surface, state.mode_displacements() @ flip[:3, :3], pose, side.segment)
        return pose

    def refit(self, boundary: Points) -> ShapeFit:
        """Deform the fit that `place` made so that it passes through some points.

        Parameters
        ----------
        boundary
            All the points so far, in LPS millimetres. With none, the fit is again that of `place`.

        Returns
        -------
        ShapeFit
            It has a `failure` if no plausible surface passes through the points.
        """
        initial, frame = self._initial, self._scan.frame
        if initial is None:
            raise InputError("the shape has not been placed yet")
        points = points_in_frame(boundary, frame, "boundary point")
        self._latest = initial
        if len(points):
            voxel = max(self._model.voxel, frame.grid.finest)
            surface = _deform_through_points(initial.surface, points, initial.modes, voxel)
            nearest = np.linalg.norm(surface.points[:, None] - points, axis=-1).min(axis=1)
            pose = replace(
                initial.pose,
                mesh=surface.mesh(frame.to_patient),
                expected_error=np.minimum(initial.pose.expected_error, (voxel + nearest) / 5),
                failure=initial.pose.failure or check_boundary_points(initial.surface, surface, points, frame.grid),
            )
            self._latest = replace(initial, surface=surface, pose=pose)
        return self._latest.pose

    def result(self) -> Result:
        """Voxelise the latest fit on the scan's grid.

        Returns
        -------
        Result
            As from `fit_shape`. A voxel's confidence grows with its distance from the surface, in expected errors.
        """
        if self._latest is None:
            raise InputError("the shape has not been placed yet")
        surface, pose, segment, frame = self._latest.surface, self._latest.pose, self._latest.segment, self._scan.frame
        expected_error = np.maximum(pose.expected_error, frame.grid.finest / 10)
        reach = min(_CERTAIN * float(np.quantile(expected_error, 0.9)), surface.length)
        box = frame.grid.box(surface.points, reach)
        grid = frame.grid.cropped(box)
        distances = surface.distance(grid, reach)
        near = np.abs(distances) < np.float32(reach)
        cells, weights, gaps = surface.nearest(transform_points(grid.to_frame, np.argwhere(near)))
        confidence = np.ones(grid.shape, np.float32)
        confidence[near] = expit(_LOGISTIC * gaps / surface.interpolate(expected_error, cells, weights))
        inside = distances > 0
        if pose.failure is None and not inside.any():
            pose = replace(pose, failure=Failure(FailureCode.EMPTY, "the fitted shape holds no voxel of the scan"))
        visible = frame.grid.padded(frame.grid.axes).holds(surface.points).mean()
        assessed = {segment: Assessment(concerns=concerns_if_cut_off(visible))}  # it is as sure when it is wrong
        return Result(
            as_segmentation(segment, inside, frame, box),
            confidence=frame.image(confidence, box, fill=1),
            failure=pose.failure,
            notes=(*pose.notes, *notes_on_concerns(assessed)),
            summary=(describe_size(segment, np.count_nonzero(inside), self._image),),
            figures={"pose": pose},
            assessed=assessed,
        )


def _deform_through_points(surface: Surface, points: np.ndarray, modes: np.ndarray, voxel: float) -> Surface:
    """The likeliest deformation of a surface that takes it through `points`, by Gaussian-process regression.

    The covariance joins the displacements of the `modes`, shape (modes, n, 3), so that the shape changes as the
    training shapes do, with a local bump for what they never showed.
    """
    for iteration in range(_REFIT_ROUNDS):
        normals = surface.normals()
        cells, weights, distances = surface.nearest(points)
        if distances.max() < 0.05 * voxel:
            break
        closest, facing = (surface.interpolate(values, cells, weights) for values in (surface.points, normals))
        facing /= np.linalg.norm(facing, axis=1, keepdims=True) + 1e-12
        toward = (points - closest) / (distances[:, None] + 1e-12)
        directions = np.where(distances[:, None] > 0.1 * voxel, toward, facing)[:, None]
        widths = (max(_NARROWEST * voxel, 1.5 * surface.spacing) + _WIDTH_PER_MM * distances) * 0.7**iteration
        squares = ((surface.points[:, None] - closest) ** 2).sum(axis=-1)
        # The far wall of a thin part faces the other way, and stays.
        bumps = np.exp(-squares / (2 * widths**2) - (1 - normals @ facing.T) ** 2 / 2)
        loadings = (surface.interpolate(modes.transpose(1, 0, 2), cells, weights) * directions).sum(axis=-1)
        # At first, the modes' covariance is half of the bumps'.
        mode_weight = 0.5 ** (iteration + 1) / (float((loadings**2).sum(axis=1).mean()) + 1e-12)
        taper = np.exp(-squares / (2 * (2 * widths) ** 2)).T[..., None]
        fields = np.tensordot(loadings, modes, 1) * mode_weight * taper + bumps.T[..., None] * directions
        effects = (surface.interpolate(fields.transpose(1, 0, 2), cells, weights) * directions).sum(axis=-1)
        gaps = ((points - closest) * directions[:, 0]).sum(axis=1)
        amounts = np.linalg.solve(effects.T @ effects + 0.01 * np.eye(len(points)), effects.T @ gaps)
        surface = surface.with_points(surface.points + np.tensordot(amounts, fields, 1))
    return surface
