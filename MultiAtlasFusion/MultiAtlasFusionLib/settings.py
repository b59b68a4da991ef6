"""The module's settings, kept in its parameter node and so saved with the scene."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from MultiAtlasFusionLib.raterSettings import NODES, RaterSettings
from priorseg.io.outputs import real_path
from priorseg.learning.budget import LearningParameters
from priorseg.methods import METHODS, Family, Input, InputKind, Method
from priorseg.validation.parameters import METHODS as TESTABLE, ValidationParameters
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.libraries import is_unused
from priorseg_slicer.nodes import lookup, writers
from priorseg_slicer.nodes.inputs import CaseSource, absolute, is_presegmented
from priorseg_slicer.nodes.method_inputs import AtlasNodes
from priorseg_slicer.settings import (
    FOLDER,
    CaseSettings,
    FlagSetting,
    NodeListSetting,
    NodeSetting,
    ParametersSetting,
    SegmentSetting,
    TextSetting,
)

SEGMENT = METHODS["segment"]  # the task to which the sections on the library belong
PRIORS, CASE, AVERAGE, VOTES = ATLAS_KINDS = ("priors", "case", "average", "votes")
APART, PATTERN, TABLE = GROUPINGS = ("apart", "pattern", "table")  # how the person of a case is known


class FusionSettings(CaseSettings):
    family = Family.OUTLINED_CASES
    taskKey = TextSetting(SEGMENT.name)
    mask = SegmentSetting()
    point = NodeSetting()
    addedOutline = NodeSetting()  # the user's choice of the one to add
    lastAdded = NodeSetting()
    passedScans = NodeListSetting()  # those that Next scan has left
    buildFolder = TextSetting()
    casesSeries = TextSetting()
    learning = FlagSetting(True)
    learningParameters = ParametersSetting(lambda _settings: LearningParameters)
    scansFolder = TextSetting()
    series = TextSetting()
    resultsFolder = TextSetting()
    resultFormat = TextSetting()  # empty for .seg.nrrd
    resume = FlagSetting(True)
    testedMethods = TextSetting("joint")  # with commas between them
    testParameters = ParametersSetting(lambda _settings: ValidationParameters)
    grouping = TextSetting(APART)
    personPattern = TextSetting("^[^_]+")
    peopleFile = TextSetting()
    atlasKey = TextSetting(PRIORS)
    template = NodeSetting()
    priors = NodeListSetting()
    outline = NodeSetting()

    def __init__(self, node: Any) -> None:
        super().__init__(node)
        self.raters = RaterSettings(node)

    @property
    def method(self) -> Method:
        return self.methodNamed(self.taskKey) or SEGMENT

    @property
    def takesRaters(self) -> bool:
        return self.method.takes(InputKind.RATERS)

    @property
    def confidence(self) -> Any | None:
        return self.segmentation and writers.confidence_of(self.segmentation)

    @property
    def maps(self) -> list[Any]:
        """The result's other maps."""
        return [node for node in self._parts("vtkMRMLVolumeNode") if node is not self.confidence]

    @property
    def table(self) -> Any | None:
        return next(iter(self._parts("vtkMRMLTableNode")), None)

    def _parts(self, className: str) -> list[Any]:
        parts = [] if self.segmentation is None else writers.parts_of(self.segmentation)
        return [node for node in parts if node.IsA(className)]

    @property
    def atlasKind(self) -> str | None:
        """Where the priors come from, or None in another task."""
        if not self.method.takes(InputKind.ATLAS):
            return None
        return self.atlasKey if self.atlasKey in ATLAS_KINDS else PRIORS

    @property
    def usesLibrary(self) -> bool:
        return self.method.takes(InputKind.LIBRARY) or self.atlasKind in (AVERAGE, VOTES)

    @property
    def takesChannels(self) -> bool:
        """A case in the scene is one volume, so to be segmented from such cases the scan must be one too."""
        return super().takesChannels and (self.source == FOLDER or not self.method.takes(InputKind.LIBRARY))

    @property
    def awaitsVolume(self) -> bool:
        if self.atlasKind in (PRIORS, CASE):
            return self.missing() is not None
        return self.source != FOLDER and not self.library()

    @property
    def hasLibrary(self) -> bool:
        return self.libraryFolder() is not None if self.source == FOLDER else bool(self.libraryToGrow())

    def otherVolumes(self) -> list[Any]:
        others = super().otherVolumes()
        if self.atlasKind in (PRIORS, CASE):
            return [*others, self.template, *(self.priors if self.atlasKind == PRIORS else ())]
        if self.source != FOLDER:
            others += [scan for scan, _outline in self.pairings() if scan is not None]
        return others

    def turnTo(self, scan: Any) -> None:
        super().turnTo(scan)
        self.mask = None

    def guess_scan(self, segmentation: Any, scans: list[Any]) -> Any | None:
        """An outline of the scan to be segmented is left out, since the result would only repeat it."""
        guess = lookup.outlined_scan(segmentation, scans)
        return None if guess is self.scan else guess

    def valueOf(self, declared: Input) -> Any:
        match declared.kind:
            case InputKind.LIBRARY:
                return self.library()
            case InputKind.ATLAS:
                return self.atlas()
            case InputKind.RATERS:
                return self.raters.raters()
            case InputKind.MASK:
                return self.mask
            case InputKind.POINT:
                return self.point
        return super().valueOf(declared)

    def atlas(self) -> AtlasNodes:
        if self.usesLibrary:
            return AtlasNodes(library=self.library(), votes=self.atlasKind == VOTES)
        if self.atlasKind == CASE:
            return AtlasNodes(self.template, outline=self.outline)
        return AtlasNodes(self.template, self.priors)

    def chooseOutline(self, outline: Any | None) -> None:
        """Make a segmentation the atlas, with the scan that it seems to outline as the template."""
        self.outline = outline
        if outline is not None:
            self.template = lookup.outlined_scan(outline, lookup.scans(self.node.GetScene())) or self.template

    def outlines(self) -> list[Any]:
        """The segmentations of the scan that have segments, in the order made."""
        scene = self.node.GetScene()
        scans, paired = lookup.scans(scene), {outline: scan for scan, outline in self.pairings()}
        owners = {node: paired[node] or lookup.outlined_scan(node, scans) for node in paired}
        if len(scans) == 1:  # an outline that was loaded from a file does not know its scan
            owners |= {node: scans[0] for node in owners if not is_presegmented(node)}
        return [
            node
            for node, scan in owners.items()
            if scan is not None and scan is self.scan and node.GetSegmentation().GetNumberOfSegments()
        ]

    def outlinesToOffer(self) -> list[Any]:
        """Those of `outlines` that may go into the library: the user's own, and of the results only one."""
        outlines = self.outlines()
        results = [node for node in outlines if writers.is_result(node)]
        result = self.segmentation if self.segmentation in results else next(reversed(results), None)
        return [node for node in outlines if node is result or node not in results]

    def outlineToAdd(self) -> Any | None:
        """The user's choice of those, or else the one under review, or the last."""
        offered = self.outlinesToOffer()
        return next((node for node in (self.addedOutline, self.segmentation, *offered[::-1]) if node in offered), None)

    def libraryToGrow(self) -> CaseSource:
        """The library without the outline that is to be added."""
        if self.source == FOLDER:
            return self.folder
        outline = self.outlineToAdd()
        return [pair for pair in self.pairings() if pair[0] is not None and pair[1] is not outline]

    def libraryFolder(self) -> Path | None:
        """The chosen library's folder, if there is one with something in it."""
        if self.source == FOLDER and self.folder and self.folder_exists:
            return None if is_unused(absolute(self.folder)) else absolute(self.folder)
        return None

    def unusedParameters(self) -> set[str]:
        unused = super().unusedParameters()
        if self.atlasKind == VOTES:  # cases that vote are always deformed
            unused = (unused - {"metric", "channel"}) | {"alignment"}
        if self.takesRaters and self.raters.kind != NODES:
            unused.add("match")
        return unused

    def missing(self) -> str | None:
        """What the user has to do before Apply can work, if anything."""
        if self.takesRaters:
            if len(self.raters.candidates()) < 2:
                return _("Load or draw at least two outlines of the same scan.")
            return None if len(self.raters.ticked()) > 1 else _("Tick at least two raters.")
        if self.scan is None:
            return _("Load the scan to segment.")
        if self.usesLibrary:
            return self._missingLibrary()
        if self.atlasKind is None:
            return None
        if self.atlasKind == CASE and self.outline is None:
            return _("Load an outlined case, and choose its segmentation.")
        if self.template is None and (self.atlasKind == CASE or self.parameters.alignment != "none"):
            return _("Choose the template: the image that the atlas belongs to.")
        return _("Choose a prior for each class.") if self.atlasKind == PRIORS and not self.priors else None

    def missingToBuild(self) -> str | None:
        """As `missing`, for building the library."""
        if (missing := self._missingLibrary()) is not None:
            return missing
        if not self.buildFolder:
            return _("Choose a new or empty folder for the built library.")
        folder = absolute(self.buildFolder)
        if isinstance(library := self.library(), str | Path) and real_path(folder).is_relative_to(real_path(library)):
            return _("{folder} lies in the library's own folder. Choose another place.").format(folder=folder)
        if not is_unused(folder):
            return _("{folder} is in use. Choose a new or empty folder.").format(folder=folder)
        return None

    def missingForFolder(self) -> str | None:
        """As `missing`, for segmenting a folder of scans."""
        if (missing := self._missingLibrary()) is not None:
            return missing
        if not (self.scansFolder and os.path.isdir(absolute(self.scansFolder))):  # noqa: PTH112 - half-typed text
            return _("Choose the folder that holds the scans.")
        return None if self.resultsFolder else _("Choose a folder for the results.")

    def methodsToTest(self) -> list[str]:
        return [name for name in TESTABLE if name in self.testedMethods.split(",")]

    def missingToValidate(self) -> str | None:
        """As `missing`, for validating the library."""
        if (missing := self._missingLibrary()) is not None:
            return missing
        if self.grouping == PATTERN and not self.personPattern:
            return _("Type the pattern that finds the person in a case's name.")
        if self.grouping == TABLE and not self.peopleFile:
            return _("Choose the table of cases and people.")
        return None if self.methodsToTest() else _("Tick at least one method.")

    def _missingLibrary(self) -> str | None:
        if self.source != FOLDER:
            return None if self.library() else _("Load outlined cases, and pair each segmentation with its scan.")
        if not self.folder:
            return _("Choose the folder that holds the library.")
        if not self.folder_exists:
            return _("The library folder does not exist.")
        if self.libraryFolder() is None:
            return _("The library is empty. Outline a first case, then press Start a library.")
        return None
