"""The rows that choose an atlas, raters, and the outline to add to the library."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from MultiAtlasFusionLib.raterSettings import NODES, SEGMENTS, Key
from MultiAtlasFusionLib.settings import ATLAS_KINDS, CASE, PRIORS, FusionSettings
from priorseg_slicer.nodes import lookup
from priorseg_slicer.panels import choosers
from priorseg_slicer.panels.choosers import CheckList, NodesChooser
from priorseg_slicer.panels.controls import Rows, choice_box, side_by_side
from priorseg_slicer.panels.module_widget import ModuleWidget


class AtlasChooser:
    def __init__(self, owner: ModuleWidget, rows: Rows) -> None:
        self._rows = rows
        self._owner = owner
        kinds = (
            (_("Template and priors"), _("An image, and a probability map of each class in its space.")),
            (_("One outlined case"), _("A scan and its segmentation.")),
            (_("Average of a library"), _("Outlined cases, averaged into a template with priors, or a stored atlas.")),
            (_("Votes of a library"), _("Outlined cases, each aligned to the scan and weighted by how well it fits.")),
        )
        self.kindBox = choice_box(kinds, lambda index: owner.store("atlasKey")(ATLAS_KINDS[index]))
        self.kindBox.toolTip = _("What says where each class is likely to be.")
        rows.add(_("Atlas:"), self.kindBox)
        self.outlineSelector = rows.add(
            _("Outline:"), choosers.segmentation_selector(_("The segmentation of the case that serves as the atlas."))
        )
        self.outlineSelector.connect(choosers.NODE_CHANGED, owner.edit(self._chooseOutline))
        self.templateSelector = rows.add(
            _("Template:"), choosers.template_selector(_("The atlas's own image, which is aligned to the scan."))
        )
        self.templateSelector.connect(choosers.NODE_CHANGED, owner.store("template"))
        self.priors = NodesChooser(
            _("Choose"),
            _("A probability map of each class, on any scale. The segments take their names, in the order ticked."),
            owner.store("priors"),
        )
        rows.add(_("Priors:"), self.priors.widget)

    def show(self, settings: FusionSettings, segmentations: Sequence[Any]) -> None:
        kind = settings.atlasKind
        if kind == CASE and settings.outline is None and segmentations:
            cases = [pair for pair in settings.pairings() if pair[0] is not None]
            cases.sort(key=lambda pair: pair[0] is not settings.template)
            if cases:
                settings.template, settings.outline = cases[0]
        if kind is not None:
            self.kindBox.currentIndex = ATLAS_KINDS.index(kind)
        self.outlineSelector.setCurrentNode(settings.outline)
        self.templateSelector.setCurrentNode(settings.template)
        taken = (settings.scan, settings.template)
        offered = [node for node in lookup.volumes(slicer.mrmlScene) if node not in taken or node in settings.priors]
        self.priors.show(offered, settings.priors)
        self._rows.set_visible(self.kindBox, kind is not None)
        self._rows.set_visible(self.outlineSelector, kind == CASE)
        self._rows.set_visible(self.templateSelector, kind in (PRIORS, CASE))
        self._rows.set_visible(self.priors.widget, kind == PRIORS)

    def _chooseOutline(self, node: Any | None) -> None:
        self._owner.settings.chooseOutline(node)


class OutlineChooser:
    """Its row is shown only if the scan has several outlines."""

    def __init__(self, owner: ModuleWidget, rows: Rows) -> None:
        self._owner, self._rows = owner, rows
        self._offered: list[tuple[str, str]] = []  # node ID, name
        self.box = rows.add(_("Outline to add:"), qt.QComboBox())
        self.box.toolTip = _("The scan has several segmentations. This one is added to the library.")
        self.box.connect("currentIndexChanged(int)", owner.edit(self._choose))

    def show(self, settings: FusionSettings) -> None:
        outlines, outline = settings.outlinesToOffer(), settings.outlineToAdd()
        if (offered := [(node.GetID(), node.GetName()) for node in outlines]) != self._offered:
            self._offered = offered
            self.box.clear()
            self.box.addItems([name for _nodeId, name in offered])
        self._rows.set_visible(self.box, len(outlines) > 1)
        if outline is not None:
            self.box.currentIndex = outlines.index(outline)

    def _choose(self, index: int) -> None:
        self._owner.settings.addedOutline = slicer.mrmlScene.GetNodeByID(self._offered[index][0])


class RaterChooser:
    def __init__(self, owner: ModuleWidget, rows: Rows) -> None:
        self._rows = rows
        self._owner = owner
        self.nodesButton = qt.QRadioButton(_("Segmentations"))
        self.nodesButton.toolTip = _("Each rater has a segmentation, which may hold several structures.")
        self.segmentsButton = qt.QRadioButton(_("Segments"))
        self.segmentsButton.toolTip = _("Each rater has one segment, and all outline the same structure.")
        self.segmentsButton.connect("toggled(bool)", owner.edit(self._chooseKind))
        self._kinds = rows.add(_("Raters:"), side_by_side(self.nodesButton, self.segmentsButton))
        self.list: CheckList[Key] = CheckList(
            _("Tick the outlines to combine. They are only read."), owner.edit(self._tick)
        )
        rows.add_wide(self.list.widget)

    def show(self, settings: FusionSettings) -> None:
        self._rows.set_visible(self._kinds, settings.takesRaters)
        self.list.widget.visible = settings.takesRaters
        if settings.takesRaters:
            (self.nodesButton if settings.raters.kind == NODES else self.segmentsButton).checked = True
            self.list.show(settings.raters.candidates(), set(settings.raters.ticked()))

    def _chooseKind(self, segments: bool) -> None:
        self._owner.settings.raters.raterKind = SEGMENTS if segments else NODES

    def _tick(self, keys: list[Key]) -> None:
        self._owner.settings.raters.tick(set(keys))
