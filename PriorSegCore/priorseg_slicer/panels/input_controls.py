"""The rows of a module's form that choose a method's inputs, with one kind of control for each kind of input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from priorseg_slicer.nodes import tags
from priorseg_slicer.nodes.inputs import placed_points
from priorseg_slicer.nodes.writers import SCAN_ROLE, scan_of
from priorseg_slicer.panels.choosers import PairTable
from priorseg_slicer.panels.controls import Rows, path_edit, show_path, side_by_side
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.payload import Coordinates
from priorseg_slicer.settings import FOLDER, SCENE, CaseSettings

_SET_ASIDE = tags.PREFIX + "PointsOf"


class CaseChooser:
    """A folder or the scene's cases, as further `rows` of a module's form. `alone` is as in `PairTable`."""

    def __init__(self, owner: ModuleWidget, rows: Rows, label: str, folder_tooltip: str, alone: bool = False) -> None:
        self._rows = rows
        self.folder_button = qt.QRadioButton(_("Folder"))
        self.folder_button.toolTip = _("Take the outlined cases from a folder.")
        self.scene_button = qt.QRadioButton(_("In the scene"))
        self.scene_button.toolTip = _("Take the outlined cases from volumes and segmentations that are loaded.")
        self.scene_button.connect("toggled(bool)", lambda on: owner.store("source")(SCENE if on else FOLDER))
        self._sources = rows.add(label, side_by_side(self.folder_button, self.scene_button))
        self.folder_edit = rows.add("", path_edit(folder_tooltip, owner.store("folder")))
        self.pair_table = PairTable(owner.edit(lambda pair: owner.settings.pair(*pair)), alone)
        rows.add_wide(self.pair_table.widget)

    def show(self, settings: CaseSettings, scans: Sequence[Any], visible: bool, most_rows: int) -> None:
        """`most_rows` of cases are in view at once."""
        from_folder = settings.source == FOLDER
        (self.folder_button if from_folder else self.scene_button).checked = True
        show_path(self.folder_edit, settings.folder)
        self._rows.set_visible(self._sources, visible)
        self._rows.set_visible(self.folder_edit, visible and from_folder)
        self.pair_table.widget.visible = visible and not from_folder
        if visible and not from_folder:
            self.pair_table.show(settings.pairings(), scans, most_rows)


class PointButtons:
    """Keeps its markups node in the setting `name`, and calls `moved` when a point is placed, dragged or removed.

    With `several`, placing goes on until the user ends it.
    """

    def __init__(
        self,
        owner: ModuleWidget,
        name: str,
        texts: tuple[str, str, str],
        color: Sequence[float],
        several: bool,
        moved: Callable[[], None],
    ) -> None:
        """`texts` are the node's name, and the button's text and tooltip."""
        self._owner, self._name, self._color, self._several, self._moved = owner, name, color, several, moved
        self._key = f"{owner.moduleName}.{name}"
        self._nodeName, text, tooltip = texts
        self._known: Coordinates = ()
        self._grabbed_id = ""  # of the node, while the mouse holds one of its points
        self.placeButton = qt.QPushButton(text)
        self.placeButton.toolTip = tooltip
        self.placeButton.checkable = True
        self._observer = owner.observer(name)
        self.placeButton.connect("clicked(bool)", lambda on: self._startPlacing() if on else self.stopPlacing())
        self.clearButton = qt.QToolButton()
        self.clearButton.icon = qt.QIcon(":/Icons/MarkupsDelete.png")
        self.clearButton.toolTip = _("Remove these points. To remove only one, right-click it in a view.")
        self.clearButton.connect("clicked()", self._clear)
        self.widget = side_by_side(self.placeButton, self.clearButton)
        self.widget.layout().setStretch(0, 1)
        self.widget.layout().setStretch(1, 0)

    @property
    def node(self) -> Any:
        return getattr(self._owner.settings, self._name)

    @property
    def placing(self) -> bool:
        application = slicer.app.applicationLogic()
        active = self.node is not None and application.GetSelectionNode().GetActivePlaceNodeID() == self.node.GetID()
        interaction = application.GetInteractionNode()
        return active and interaction.GetCurrentInteractionMode() == interaction.Place

    @property
    def dragging(self) -> bool:
        return self.node is not None and self.node.GetID() == self._grabbed_id

    def show(self, visible: bool, ready: bool) -> None:
        """Show the points of the chosen scan. `ready` says whether a click can be answered."""
        self._followScan()
        if not (visible and ready):
            self.stopPlacing()
        self._follow()
        if self.node is not None:
            self.node.SetDisplayVisibility(visible)
        self.placeButton.enabled = ready
        self.placeButton.checked = self.placing
        self.clearButton.enabled = bool(self._known)

    def take(self) -> Coordinates:
        """Remove the points from the scene, without calling `moved`, and return them."""
        points = placed_points(self.node)
        self.stopPlacing()
        self._observer.removeObservers()
        self._grabbed_id = ""
        if self.node is not None:
            slicer.mrmlScene.RemoveNode(self.node)
        return points

    def put(self, points: Coordinates) -> None:
        """Replace the points by those that `take` gave, without calling `moved`. Placing `several` goes on."""
        goes_on = self.placing and self._several
        self.take()
        if points:
            node = self._addNode()
            for point in points:
                node.AddControlPoint(*point)
        if goes_on:
            self._startPlacing()

    def stopPlacing(self) -> None:
        if self.placing:
            slicer.app.applicationLogic().GetInteractionNode().SwitchToViewTransformMode()

    def _followScan(self) -> None:
        """Points that were placed on another scan stay in the scene, hidden, until that is chosen again or deleted."""
        scan = self._owner.settings.scan
        if (node := self.node) is not None and scan_of(node) is not scan:
            if placed_points(node):
                self.stopPlacing()
                node.SetDisplayVisibility(False)
                node.SetAttribute(_SET_ASIDE, self._key)
                setattr(self._owner.settings, self._name, None)
            else:
                self.take()
        for other in slicer.util.getNodesByClass("vtkMRMLMarkupsFiducialNode"):
            if other.GetAttribute(_SET_ASIDE) != self._key:
                continue
            if scan_of(other) is None:
                slicer.mrmlScene.RemoveNode(other)
            elif scan_of(other) is scan and self.node is None:
                other.RemoveAttribute(_SET_ASIDE)
                setattr(self._owner.settings, self._name, other)

    def _startPlacing(self) -> None:
        markups = slicer.modules.markups.logic()
        markups.SetActiveList(self.node or self._addNode())
        markups.StartPlaceMode(self._several)
        self._follow()

    def _clear(self) -> None:
        self.node.RemoveAllControlPoints()

    def _addNode(self) -> Any:
        scan = self._owner.settings.scan
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", self._nodeName)
        node.SetNodeReferenceID(SCAN_ROLE, scan.GetID())
        node.SetAndObserveTransformNodeID(scan.GetTransformNodeID())  # so that they move with the anatomy
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetSelectedColor(*self._color)
        node.GetDisplayNode().SetPointLabelsVisibility(False)
        setattr(self._owner.settings, self._name, node)
        return node

    def _follow(self) -> None:
        self._observer.removeObservers()
        self._known = placed_points(node := self.node)
        if node is not None:
            for event in (node.PointPositionDefinedEvent, node.PointModifiedEvent, node.PointRemovedEvent):
                self._observer.addObserver(node, event, self._afterChange)
            self._observer.addObserver(node, node.PointStartInteractionEvent, self._afterGrab)
            self._observer.addObserver(node, node.PointEndInteractionEvent, self._afterRelease)

    def _afterGrab(self, node: Any, _event: str) -> None:
        self._grabbed_id = node.GetID()

    def _afterRelease(self, _node: Any, _event: str) -> None:
        self._grabbed_id = ""
        self._owner.refreshSoon()

    def _afterChange(self, node: Any, _event: str) -> None:
        if (points := placed_points(node)) != self._known:
            self._known = points
            self._moved()
