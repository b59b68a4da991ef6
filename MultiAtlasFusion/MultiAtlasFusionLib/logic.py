"""Multi-atlas segmentation, atlas EM and the consensus of raters on MRML nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from MultiAtlasFusionLib import cohorts, libraries, openedResults, worklist
from MultiAtlasFusionLib.records import BuildResult, CaseInfo, FolderResult, ValidationResult
from MultiAtlasFusionLib.worklist import WorklistSession
from priorseg.atlas_em.parameters import AtlasParameters
from priorseg.cohort.records import Record
from priorseg.consensus.parameters import ConsensusParameters
from priorseg.errors import InputError
from priorseg.fusion.parameters import FusionParameters
from priorseg.library.records import LearningReport
from priorseg.progress import SILENT, Progress
from priorseg.validation.parameters import ValidationParameters
from priorseg_slicer import engine
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps, blocking
from priorseg_slicer.libraries import LibraryLogic, Structures
from priorseg_slicer.nodes.inputs import (
    CaseSource,
    Folder,
    Pair,
    Points,
    Segments,
    Volumes,
    absolute,
    check_cases,
    checked_path,
    parameters_or_defaults,
    read_cases,
)
from priorseg_slicer.nodes.method_inputs import AtlasNodes
from priorseg_slicer.nodes.results import NodeResult
from priorseg_slicer.nodes.writers import SCAN_ROLE, add_case_nodes
from priorseg_slicer.run import run_method

Names = str | int | Sequence[str | int]


class FusionLogic(LibraryLogic):
    """One blocking call for each task. In the Python console:

    from MultiAtlasFusion import MultiAtlasFusionLogic
    result = MultiAtlasFusionLogic().segment(getNode("scan"), "/data/library")

    `volumes` is a volume node, or a list of channels. A `library` is a folder, or (volume node, segmentation node)
    pairs. `roiNode` is a markups ROI round the part to work on, and `parameters` None means the defaults. A call
    that would copy scans from outside a folder of cases raises `LinkedCases` unless `copyLinked` is set.
    """

    @blocking
    def segment(
        self,
        volumes: Volumes,
        library: CaseSource,
        roiNode: Any | None = None,
        parameters: FusionParameters | None = None,
        progress: Progress = SILENT,
        *,
        point: Points = None,
    ) -> Steps[NodeResult]:
        """Align a library's cases to the scan and fuse their labels. Adds a segmentation and a confidence map.

        `point` lies in the structure, for a scan that shows much more than the cases do: (R, A, S), or a markups node.
        """
        inputs = {"library": library, "region": roiNode, "point": point}
        return run_method("segment", volumes, parameters, inputs, progress)

    @blocking
    def segmentFolder(
        self,
        scans: Folder,
        library: CaseSource,
        output: Folder,
        parameters: FusionParameters | None = None,
        resume: bool = True,
        progress: Progress = SILENT,
        overwrite: bool = False,
        series: str | None = None,
        format: str | None = None,
    ) -> Steps[FolderResult]:
        """Segment each image file and DICOM series under `scans` into the folder `output`. The scene is not changed.

        A bad scan is recorded and the rest go on. Finished results outlast Cancel, and are skipped with `resume`.
        Only `overwrite` replaces those that were corrected or reviewed, are read-only or belong to another scan.
        `series` chooses among a study's DICOM series by number, description or UID, as in `"3"` or `"*t1*,echo=2"`.
        Results are .seg.nrrd files, unless `format` is `"dicom-seg"`, `"rtstruct"` or `"masks"`.
        """
        return cohorts.segment(
            absolute(scans),
            check_cases(library),
            absolute(output),
            progress,
            parameters=parameters_or_defaults(parameters, FusionParameters),
            resume=resume,
            overwrite=overwrite,
            series=series,
            format=format,
        )

    @blocking
    def listResults(self, output: Folder, progress: Progress = SILENT) -> Steps[tuple[Record, ...]]:
        """The records of the results that any run has left in a folder."""
        return cohorts.listResults(absolute(output), progress)

    @blocking
    def worklist(self, output: Folder, scene: Any, progress: Progress = SILENT) -> Steps[WorklistSession]:
        """A session that steps through a folder's results in a scene, the least reliable first, and saves each."""
        return worklist.start(checked_path(output), scene, progress)

    @blocking
    def loadResult(self, record: Record, scene: Any, progress: Progress = SILENT) -> Steps[Pair]:
        """Add a record's scan and result to a scene, unless they are there already, and return the two nodes."""
        return openedResults.load(record, scene, progress)

    @blocking
    def saveResult(
        self, record: Record, scene: Any, records: Sequence[Record] = (), progress: Progress = SILENT
    ) -> Steps[Record]:
        """Replace a loaded result's file by the segments as they are now, with their Completed marks.

        The folder's table is updated. It keeps its rows of scans that had an error, and gains those among `records`.
        """
        return openedResults.save(record, scene, tuple(records), progress)

    @blocking
    def validate(
        self,
        library: CaseSource,
        report: Folder,
        methods: str | Sequence[str] = "joint",
        parameters: ValidationParameters | None = None,
        progress: Progress = SILENT,
        *,
        peopleFile: Folder | None = None,
        personPattern: str | None = None,
        copyLinked: bool = False,
    ) -> Steps[ValidationResult]:
        """Cross-validate a library, as `priorseg validate` does, and write the HTML page `report`.

        Cases of one person never help one another. Say who is who by a CSV `peopleFile` of cases and people, or by a
        regular expression that finds the person in a case's name. A case in the scene has its volume's name.
        """
        if peopleFile is not None and personPattern is not None:
            raise InputError(_("Give only one of peopleFile and personPattern."))
        cases = yield from read_cases(check_cases(library))
        lacking = (yield from libraries.notesOnPyTorch(progress)) if "built" in _listed(methods) else ()
        result: ValidationResult = yield from libraries.call(
            "validateLibrary",
            progress,
            cases=cases,
            report=absolute(report),
            methods=_listed(methods),
            parameters=parameters_or_defaults(parameters, ValidationParameters),
            peopleFile=None if peopleFile is None else absolute(peopleFile),
            personPattern=personPattern,
            copyLinked=copyLinked,
        )
        return replace(result, notes=(*result.notes, *lacking))

    @blocking
    def buildLibrary(
        self,
        library: CaseSource,
        folder: Folder,
        learning: bool = True,
        progress: Progress = SILENT,
        *,
        keepNames: bool = True,
        copyLinked: bool = False,
        structures: str | Sequence[str] = (),
        series: str | None = None,
        minutes: float | None = None,
    ) -> Steps[BuildResult]:
        """Prepare a copy of the cases in a new or empty folder, as `priorseg.library.build_library` does.

        Cases from the scene take the names of their volumes if `keepNames`, and are numbered otherwise.
        `structures` picks some, as in `FusionParameters`. In a DICOM export, `series` is the number or description of
        the scans or outlines to take. `learning` trains networks for about so many `minutes`, if PyTorch is installed.
        """
        return libraries.build(
            check_cases(library),
            absolute(folder),
            keepNames,
            progress,
            learning=learning,
            minutes=minutes,
            copyLinked=copyLinked,
            structures=structures,
            series=series,
        )

    @blocking
    def learn(
        self, folder: Folder, minutes: float | None = None, seed: int = 0, progress: Progress = SILENT
    ) -> Steps[LearningReport]:
        """Train a built library's networks, or go on from what they know, as `priorseg.library.learn` does."""
        if not (yield from engine.find_pytorch(progress)):
            text = _(
                "Learning needs PyTorch. Press Learn now to install it, "
                "or run: from priorseg_slicer.engine import install_pytorch; install_pytorch()"
            )
            raise InputError(text)
        return (yield from libraries.learn(absolute(folder), minutes, seed, progress))

    @blocking
    def describeLearning(self, folder: Folder, progress: Progress = SILENT) -> Steps[LearningReport]:
        """What a library has learned, from how many cases, and what it has yet to learn. This needs no PyTorch."""
        return libraries.call("describeLearning", progress, folder=absolute(folder))

    @blocking
    def editStructure(
        self,
        folder: Folder,
        structure: str | int,
        progress: Progress = SILENT,
        *,
        name: str | None = None,
        color: Sequence[float] | None = None,
        code: str | None = None,
        absentIfMissing: bool | None = None,
    ) -> Steps[Structures]:
        """Rename, recolour or code a built library's structure, as `priorseg.library.edit_structure` does.

        This and the three calls below return what `listStructures` does.
        """
        changes = {"name": name, "color": color, "code": code, "absent_if_missing": absentIfMissing}
        return _changeStructures(folder, "edit_structure", progress, structure=structure, **changes)

    @blocking
    def mergeStructures(
        self, folder: Folder, names: Names, into: str | int, progress: Progress = SILENT
    ) -> Steps[Structures]:
        """Have some structures of a built library count as another from now on."""
        return _changeStructures(folder, "merge_structures", progress, merged=_listed(names), into=into)

    @blocking
    def dropStructures(self, folder: Folder, names: Names, progress: Progress = SILENT) -> Steps[Structures]:
        """Leave some structures of a built library out of later results."""
        return _changeStructures(folder, "drop_structures", progress, dropped=_listed(names))

    @blocking
    def restoreStructures(self, folder: Folder, names: Names, progress: Progress = SILENT) -> Steps[Structures]:
        """Undo the merging or dropping of some structures."""
        return _changeStructures(folder, "restore_structures", progress, restored=_listed(names))

    @blocking
    def listCases(
        self, folder: Folder, check: bool = False, progress: Progress = SILENT
    ) -> Steps[tuple[CaseInfo, ...]]:
        """A library's cases. With `check` they are read and compared, and those that look wrong have `problems`."""
        return libraries.call("listCases", progress, folder=absolute(folder), check=check)

    @blocking
    def loadCase(self, folder: Folder, name: str, scene: Any, progress: Progress = SILENT) -> Steps[Pair]:
        """Add a library's case to a scene, as a volume node and a segmentation node."""
        case = yield from libraries.call("readCase", progress, folder=absolute(folder), name=name)
        volume, outline = yield from add_case_nodes(scene, case)
        outline.SetNodeReferenceID(SCAN_ROLE, volume.GetID())
        return volume, outline

    @blocking
    def removeCases(self, folder: Folder, names: Sequence[str], progress: Progress = SILENT) -> Steps[tuple[str, ...]]:
        """Delete a built library's copies of some cases, and return the names of the rest."""
        return (yield from libraries.remove(absolute(folder), _listed(names), progress)).cases

    @blocking
    def classify(
        self,
        volumes: Volumes,
        parameters: AtlasParameters | None = None,
        mask: Segments | None = None,
        roiNode: Any | None = None,
        progress: Progress = SILENT,
        *,
        template: Any | None = None,
        priors: Volumes | None = None,
        outline: Any | None = None,
        library: CaseSource | None = None,
        votes: bool = False,
    ) -> Steps[NodeResult]:
        """Fit the scan's intensities under an atlas's priors. Adds a segmentation, maps and a table of volumes.

        The atlas is a `template` volume with a volume of `priors` for each class, or with the segmentation node that is
        its `outline`; or else a `library`. Priors without a template are taken where they lie. A library gives its
        average, or with `votes` the weighted votes of its cases. `mask` is a segmentation node, or (segmentation node,
        a segment's ID or name).
        """
        atlas = AtlasNodes(template=template, priors=priors, outline=outline, library=library, votes=votes)
        inputs = {"atlas": atlas, "mask": mask, "region": roiNode}
        return run_method("atlas-em", volumes, parameters, inputs, progress)

    @blocking
    def combine(
        self,
        raters: Iterable[Segments] | Any,
        parameters: ConsensusParameters | None = None,
        progress: Progress = SILENT,
    ) -> Steps[NodeResult]:
        """Find the consensus of raters. Adds a segmentation, maps of probability and disagreement, and a table.

        `raters` is a list of segmentation nodes, whose segments are matched. Or each rater is one segment, and all
        outline the same structure: give a list of (segmentation node, a segment's ID or name), or just one node.
        """
        return run_method("fuse", raters, parameters, {}, progress)


def _changeStructures(folder: Folder, change: str, progress: Progress, **arguments: object) -> Steps[Structures]:
    return libraries.call("changeStructures", progress, folder=absolute(folder), change=change, **arguments)


def _listed(names: Names) -> list[Any]:
    return [names] if isinstance(names, str | int) else list(names)
