"""The review that every module shows under its result."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import qt
import slicer
from slicer.i18n import tr as _
from slicer.util import VTKObservationMixin

from priorseg.errors import InputError
from priorseg_slicer import review
from priorseg_slicer.correcting import spreading
from priorseg_slicer.jobs import Job
from priorseg_slicer.nodes import cleanup, keeping, lookup, sizes, writers
from priorseg_slicer.nodes.rater_colors import raters_of
from priorseg_slicer.panels import views
from priorseg_slicer.panels.controls import (
    ResizeWatcher,
    ask_where_to_save,
    push_button,
    scroll_area_of,
    single_shot_timer,
)
from priorseg_slicer.panels.embedded_editor import EmbeddedEditor
from priorseg_slicer.panels.job_runner import JobPanel, JobRunner
from priorseg_slicer.panels.notice import Level, wrapping_label
from priorseg_slicer.panels.rater_legend import RaterLegend
from priorseg_slicer.panels.result_controls import MapSwitch
from priorseg_slicer.panels.segment_table import SegmentTable, assessment_text

_FOLLOW_MILLISECONDS = 100  # a stroke changes a segment many times
# The height, in rows of the table, that the panel keeps for the controls round it. It does not follow the chosen
# tool's options, or the tools would move under the mouse.
_SPARE_ROWS, _SPARE_ROWS_WHILE_CORRECTING = 12, 21


class ReviewOwner(Protocol):
    """What the review uses of a module's widget."""

    moduleName: str
    jobPanel: JobPanel

    @property
    def settings(self) -> Any: ...

    def refreshSoon(self) -> None: ...

    def scrollToSoon(self, control: Any, toTop: bool = False) -> None: ...

    def dropReport(self) -> None: ...


class ReviewPanel(VTKObservationMixin):
    """Volumes, reliability, overlays, doubtful places and an editor for the node `owner.settings.segmentation`.

    A module makes this panel as `self.review`, adds its `widget` to the layout, and calls `show` from `refresh`. It may
    put controls of its own into the layouts `switches`, above the table, and `actions`, below the buttons. When a job
    ends, it calls `adopt` with the result's segmentation, and reports the notes that this returns.

    The user may go back to an earlier result, so show a table or chart only while it is in `writers.parts_of` that.
    """

    def __init__(self, owner: ReviewOwner) -> None:
        super().__init__()
        self._owner = owner
        self._node_id = ""
        self._offered: list[tuple[str, str]] = []  # node ID, name
        self._visited: review.ReviewPlace | None = None
        self._tool: str | None = None
        self.widget = qt.QWidget()
        self.results = qt.QComboBox()
        self.results.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self.results.toolTip = _("The result under review. This scan's earlier ones are here too, with your edits.")
        self.results.connect("activated(int)", self._go_back)
        self.show3DButton = slicer.qMRMLSegmentationShow3DButton()
        self.show3DButton.toolTip = _("Show or hide the result's surfaces in the 3D view.")
        self.overlay = MapSwitch()
        self.raters = RaterLegend()
        self.table = SegmentTable(self._select, self._go_to_segment, self._before_change)
        self.correcting = EmbeddedEditor(owner.moduleName, self._follow_editor)
        self._next_tooltip = _("Zoom the slice views to where the result is least sure, and then to the next place.")
        self.nextButton = push_button(_("Next doubtful place"), self._next_tooltip, self.go_to_next)
        tooltip = _("Open or close the tools for correcting the chosen segment by hand, with undo.")
        self.correctButton = push_button(_("Correct"), tooltip, self._toggle_editor)
        self.correctButton.checkable = True
        tooltip = _("Save the table as a CSV file.")
        self.exportButton = push_button(_("Export table…"), tooltip, self._ask_for_file)
        self.place = wrapping_label(qt.Qt.PlainText)
        self.place.hide()
        self.assessment = wrapping_label(qt.Qt.PlainText)
        self._corrected: tuple[Any, Any] | None = None  # the earlier result and the new one, until the job has them
        self.keeper = JobRunner(self._keep_corrections, lambda _names: None, owner.refreshSoon)
        self._resizing = ResizeWatcher(self.widget, self._fit_table)

        title, self.switches, buttons, self.actions = (qt.QHBoxLayout() for _row in range(4))
        title.addWidget(self.results, 1)
        title.addWidget(self.show3DButton)
        self.switches.addWidget(self.overlay.widget, 3)
        self.switches.addWidget(self.table.search, 2)
        for button in (self.nextButton, self.correctButton, self.exportButton):
            buttons.addWidget(button)
        layout = qt.QVBoxLayout(self.widget)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(3)
        for part in (
            title,
            self.switches,
            self.raters.widget,
            self.keeper.widget,
            self.table.widget,
            self.assessment,
            buttons,
            self.place,
            self.actions,
            self.correcting.widget,
        ):
            (layout.addLayout if isinstance(part, qt.QHBoxLayout) else layout.addWidget)(part)
        self._timer = single_shot_timer(self.widget, owner.refreshSoon)

    @property
    def node(self) -> Any | None:
        """The segmentation that is shown."""
        return slicer.mrmlScene.GetNodeByID(self._node_id) if self._node_id else None

    def show(self, node: Any | None, maps: Sequence[tuple[str, Any]] = ()) -> None:
        """Show a segmentation, or hide the panel. `maps` are further overlays of the result, as (text, volume node)."""
        if node is not self.node or node is None:
            self._visited, self.correctButton.checked = None, False
            self.place.hide()
        self._node_id = "" if node is None else node.GetID()
        self.widget.visible = node is not None
        self.show3DButton.setSegmentationNode(node)
        self.correcting.show(node, self.correctButton.checked)
        self._follow(node)
        self.raters.show(node)
        if node is None:
            self.overlay.show(None, ())
            return
        self._offer(node)
        parts = writers.parts_of(node)
        self.overlay.show(node, [item for item in maps if item[1] in parts], writers.confidence_of(node))
        self.table.show(node, rows := review.rows(node))
        if self.correcting.is_open:
            self.table.select(self.correcting.current)
        self._fit_table()
        self.assessment.text = assessment_text(rows, self.table.current)
        self.assessment.visible = bool(self.assessment.text)
        self.nextButton.enabled = bool(review.places(node))
        if self.nextButton.enabled:
            self.nextButton.toolTip = self._next_tooltip
        elif review.has_lost_places(node):
            self.nextButton.toolTip = _("This result was warped or resampled. Apply again to find its doubtful places.")
        elif writers.confidence_of(node) is None:
            self.nextButton.toolTip = _("This result has no confidence map, so its doubtful places are not known.")
        else:
            self.nextButton.toolTip = _("No doubtful place is left outside the completed segments.")

    def adopt(self, node: Any, earlier: Any | None = None) -> list[str]:
        """Make a job's new segmentation the result, show it in the views, and return notes for the user.

        It gets the completed segments of `earlier`, by default the same method's result for the same scan, and a
        moment later its corrections in 3D. That one stays in the scene, hidden and with every edit, unless the new one
        is the same in all respects.
        """
        earlier = earlier or self._earlier(node)
        notes = []
        if earlier is not None and (kept := keeping.keep_completed(earlier, node)):
            notes.append(_("Completed segments kept as they were: {count}.").format(count=len(kept)))
        self._owner.settings.segmentation = node
        self.show(None)
        self.keeper.finish()
        self.keeper.notice.clear()
        if earlier is not None and (marked := spreading.marked_in(earlier, node)):
            notes.append(_("Segments corrected again by your marks: {count}.").format(count=len(marked)))
            self._corrected = earlier, node
            self.keeper.start()
        if earlier is not None and (self.keeper.running or not cleanup.replace_if_same(earlier, node)):
            earlier.SetDisplayVisibility(False)
            if writers.is_result(earlier) and any(row.edited and not row.completed for row in review.rows(earlier)):
                text = _("Edits to segments that were not completed are still in {name}, in the list of results.")
                notes.append(text.format(name=earlier.GetName()))
        cleanup.remove_orphans(slicer.mrmlScene)
        if raters_of(node):
            views.fill_faintly(node)
        views.show_segmentation(node)
        self._owner.scrollToSoon(self.widget)
        return notes

    def go_to_next(self) -> None:
        """Zoom the slice views to the next doubtful place, and choose its segment. After the last comes the first."""
        if (node := self.node) is None or not (places := review.places(node)):
            return
        index = (places.index(self._visited) + 1) % len(places) if self._visited in places else 0
        self._visited = place = places[index]
        views.point_at(np.array(place.point))
        views.zoom_in(writers.scan_of(node) or node)
        name = _("outside the segments")
        if place.segment_id is not None:
            name = node.GetSegmentation().GetSegment(place.segment_id).GetName()
            self._select(place.segment_id)
        if self.overlay.widget.currentIndex == 0 and writers.confidence_of(node) is not None:
            self.overlay.widget.currentIndex = 1
        text = _("Place {number} of {count}: {name}, {size} in doubt.")
        size = sizes.unit_of(node).text(place.millilitres, 2)
        self.place.text = text.format(number=index + 1, count=len(places), name=name, size=size)
        self.place.show()

    def export(self, file: str) -> None:
        notice = self._owner.jobPanel.notice
        try:
            review.export_csv(self.node, file)
        except InputError as error:
            notice.show(Level.ERROR, str(error))
        else:
            notice.show(Level.INFO, _("Saved the table as {file}.").format(file=file))

    def leave(self) -> None:
        """Give the mouse and the keyboard back, and the raters their colours."""
        self.raters.show(None)
        self.correctButton.checked = False
        self.correcting.show(self.node, False)
        views.stop_pointing()

    def cleanup(self) -> None:
        self._timer.stop()
        self.keeper.cleanup()
        self.removeObservers()
        self.correcting.cleanup()

    def _keep_corrections(self) -> Job[list[str]]:
        assert self._corrected is not None
        nodes, self._corrected = self._corrected, None
        return Job(partial(spreading.keep_corrections, *nodes))

    def _results_beside(self, node: Any) -> list[Any]:
        scan = writers.scan_of(node)
        return [
            other
            for other in lookup.segmentations(slicer.mrmlScene)
            if other is node or (scan is not None and writers.scan_of(other) is scan)
        ]

    def _earlier(self, node: Any) -> Any | None:
        """The one under review if it qualifies, and otherwise the latest."""
        method = writers.method_of(node)
        alike = [other for other in self._results_beside(node) if other is not node]
        alike = [other for other in alike if writers.method_of(other) == method]
        current = self._owner.settings.segmentation
        return current if current in alike else next(reversed(alike), None)

    def _offer(self, node: Any) -> None:
        nodes = self._results_beside(node) or [node]
        if (offered := [(other.GetID(), other.GetName()) for other in nodes]) != self._offered:
            self._offered = offered
            self.results.clear()
            self.results.addItems([name for _id, name in offered])
        self.results.currentIndex = nodes.index(node) if node in nodes else -1

    def _go_back(self, index: int) -> None:
        node = slicer.mrmlScene.GetNodeByID(self._offered[index][0])
        if node is not None and node is not self.node:
            self._owner.dropReport()
            self._owner.settings.segmentation = node
            node.SetDisplayVisibility(True)
            views.show_segmentation(node)

    def _follow(self, node: Any | None) -> None:
        self.removeObservers()
        if node is not None:
            segments = slicer.vtkSegmentation
            events = [segments.SourceRepresentationModified, segments.SegmentModified, segments.SegmentAdded]
            events += [segments.SegmentRemoved, segments.SegmentsOrderModified]
            for event in (*events, node.DisplayModifiedEvent, node.TransformModifiedEvent, "ModifiedEvent"):
                self.addObserver(node, event, self._after_change)

    def _after_change(self, _caller: Any, _event: str) -> None:
        self._timer.start(_FOLLOW_MILLISECONDS)

    def _before_change(self) -> None:
        self.correcting.save_for_undo()

    def _select(self, segment_id: str) -> None:
        self.table.select(segment_id)
        self.correcting.select(segment_id)
        self._owner.refreshSoon()

    def _follow_editor(self) -> None:
        if self.correcting.is_open and self.correcting.current != self.table.current:
            self.table.select(self.correcting.current)
            self._owner.refreshSoon()
        if (tool := self.correcting.tool) not in (None, self._tool):
            self._owner.scrollToSoon(self.correcting.widget)  # the tool's options open below the edge of a small screen
        self._tool = tool

    def _fit_table(self) -> None:
        if (area := scroll_area_of(self.widget)) is not None:
            self._resizing.watch(area)
        spare = _SPARE_ROWS_WHILE_CORRECTING if self.correcting.is_open else _SPARE_ROWS
        self.table.fit_into(0 if area is None else area.height, spare)

    def _go_to_segment(self, segment_id: str) -> None:
        self._select(segment_id)
        if not self.correctButton.checked:  # a user who is correcting wants to stay on the slice
            views.jump_to_segment(self.node, segment_id)

    def _toggle_editor(self) -> None:
        chosen = self.table.current
        self._tool = None
        self.correcting.show(self.node, self.correctButton.checked)
        if chosen is not None:
            self._select(chosen)
        self._owner.refreshSoon()
        self._owner.scrollToSoon(self.table.widget, toTop=self.correctButton.checked)

    def _ask_for_file(self) -> None:
        name = slicer.app.ioManager().forceFileNameValidCharacters(self._offered[self.results.currentIndex][1])
        if (file := ask_where_to_save(_("Export the table"), Path(f"{name}.csv"), _("Table (*.csv)"))) is not None:
            self.export(file)
