"""Slicer's Segment Editor, cut down to correcting one result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import qt
import slicer
import vtk
from slicer.i18n import tr as _
from slicer.util import VTKObservationMixin

from priorseg_slicer.nodes.writers import scan_of

# Slicer passes over a name that no module has registered.
_EFFECTS = (
    *("Correct in 3D", "Paint", "Erase", "Draw", "Scissors", "Smoothing", "Islands", "Level tracing"),
    *("Graph cut", "Fill between slices", "Complete from slices"),
)
_TOOL_ROWS = 2  # one would be wider than a narrow panel
_UNDO_STEPS = 10


class EmbeddedEditor(VTKObservationMixin):
    """`widget` holds the `editor`, which is made when it is first opened, because that takes a moment.

    The editor keeps its undo steps for as long as it is given the same result. `changed` is called when its
    `current` segment or its `tool` may have changed.
    """

    def __init__(self, name: str, changed: Callable[[], None]) -> None:
        super().__init__()
        self.editor: Any = None
        self._tag = f"{name}Review"
        self._changed = changed
        self._open = False
        self.widget = qt.QWidget()
        qt.QVBoxLayout(self.widget).setContentsMargins(0, 0, 0, 0)
        self.widget.hide()

    @property
    def is_open(self) -> bool:
        return self._open

    @property
    def current(self) -> str | None:
        """The ID of the segment that the tools and Remove act on."""
        return (self.editor.currentSegmentID() or None) if self._open else None

    @property
    def tool(self) -> str | None:
        """The name of the active effect."""
        effect = self.editor.activeEffect() if self._open else None
        return effect and effect.name

    @property
    def has_preview(self) -> bool:
        """Whether a tool shows more than the segments hold."""
        return self._open and bool(self._previewing())

    def show(self, node: Any | None, opened: bool) -> None:
        """While it is not `opened`, it leaves the mouse and the keyboard alone."""
        opened = opened and node is not None
        if self._open and not opened:
            self._release()
        if opened:
            self._attach(node)
        elif self.editor is not None and self.editor.segmentationNode() not in (node, None):
            self.editor.setSegmentationNode(None)
        if opened and not self._open:
            self.editor.installKeyboardShortcuts()
        self.widget.visible = self._open = opened

    def select(self, segment_id: str) -> None:
        if self._open:
            self.editor.setCurrentSegmentID(segment_id)

    def save_for_undo(self) -> None:
        if self.editor is not None and self.editor.segmentationNode() is not None:
            self.editor.saveStateForUndo()

    def cleanup(self) -> None:
        self.show(None, False)
        if self.editor is not None:
            self.editor.setMRMLScene(None)

    def _release(self) -> None:
        self.removeObservers()
        self.editor.setActiveEffect(None)
        self.editor.uninstallKeyboardShortcuts()
        self.editor.removeViewObservations()
        # A preview outlives its tool's turn, and would stay over the result with no button left to end it.
        for effect in self._previewing():
            effect.onCancel()

    def _previewing(self) -> list[Any]:
        """The Python effects that show a preview."""
        effects = filter(None, map(self.editor.effectByName, _EFFECTS))
        scripts = [effect.self() for effect in effects if effect.inherits("qSlicerSegmentEditorScriptedEffect")]
        return [script for script in scripts if hasattr(script, "getPreviewNode") and script.getPreviewNode()]

    def _after_change(self, _caller: Any, _event: str) -> None:
        for effect in self._previewing():
            effect.getPreviewNode().SetSaveWithScene(False)  # or the modules would offer it as an outline
        self._changed()

    def _attach(self, node: Any) -> None:
        scene = slicer.mrmlScene
        if (settings := scene.GetSingletonNode(self._tag, "vtkMRMLSegmentEditorNode")) is None:
            settings = slicer.vtkMRMLSegmentEditorNode()
            settings.SetSingletonTag(self._tag)
            settings.SetSaveWithScene(False)
            scene.AddNode(settings)
        if self.editor is None:
            self._create(settings)
        elif self.editor.mrmlSegmentEditorNode() is not settings:
            self.editor.setMRMLSegmentEditorNode(settings)
        # The editor's own signal keeps quiet about the segment that Add, Remove or a key chooses.
        for event in (vtk.vtkCommand.ModifiedEvent, settings.EffectParameterModified):
            if not self.hasObserver(settings, event, self._after_change):
                self.addObserver(settings, event, self._after_change)
        if self.editor.segmentationNode() is not node:
            self.editor.setActiveEffect(None)
            self.editor.setSegmentationNode(node)
        scan = scan_of(node) or node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
        if scan is not None and self.editor.sourceVolumeNode() is not scan:
            self.editor.setSourceVolumeNode(scan)
        self.editor.sourceVolumeNodeSelectorVisible = scan is None

    def _create(self, settings: Any) -> None:
        self.editor = editor = slicer.qMRMLSegmentEditorWidget()
        editor.setMRMLSegmentEditorNode(settings)
        editor.autoShowSourceVolumeNode = False  # it would take the overlay away
        editor.setMRMLScene(slicer.mrmlScene)
        editor.toolTip = _("Choose a segment in the table and a tool here, then draw in a slice view.")
        editor.maximumNumberOfUndoStates = _UNDO_STEPS
        editor.segmentationNodeSelectorVisible = editor.switchToSegmentationsButtonVisible = False
        editor.show3DButtonVisible = editor.specifyGeometryButtonVisible = editor.maskingSectionVisible = False
        editor.setEffectNameOrder(_EFFECTS)
        editor.unorderedEffectsVisible = False
        if (own_table := editor.findChild(qt.QWidget, "SegmentsTableResizableFrame")) is not None:
            own_table.hide()
        # Rows of tools above their options, in place of a column beside them, leave the views their width.
        buttons = 1 + sum(editor.effectByName(name) is not None for name in _EFFECTS)  # the first chooses no tool
        editor.effectColumnCount = math.ceil(buttons / _TOOL_ROWS)
        for name, direction in (("horizontalLayout", "TopToBottom"), ("verticalLayout_3", "LeftToRight")):
            if (layout := editor.findChild(qt.QBoxLayout, name)) is not None:
                layout.setDirection(getattr(qt.QBoxLayout, direction))
        editor.layout().setContentsMargins(0, 0, 0, 0)
        self.widget.layout().addWidget(editor)
