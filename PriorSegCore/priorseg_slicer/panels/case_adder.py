"""The controls that add an outlined scan to a library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import qt
from slicer.i18n import tr as _

from priorseg.library.records import AlreadyInLibrary, CaseReview, OpenQuestions
from priorseg_slicer.jobs import Job, start
from priorseg_slicer.libraries import AddResult, is_unused
from priorseg_slicer.nodes import readers
from priorseg_slicer.nodes.bare_slices import bare_segments
from priorseg_slicer.nodes.inputs import absolute, is_drawn
from priorseg_slicer.nodes.writers import is_failure
from priorseg_slicer.panels import current_library
from priorseg_slicer.panels.controls import Rows, column, equal_buttons, push_button
from priorseg_slicer.panels.dialogs import confirm
from priorseg_slicer.panels.match_table import MatchTable
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.panels.notice import Level, Report
from priorseg_slicer.panels.section_runner import SectionJobRunner


class CaseAdder:
    """Its `button`, which the module places, adds the scan and its outline. Others, in `widget`, answer what that may
    ask: which segment is which structure, and whether to replace an earlier outline of the scan.

    The owner's logic is a `LibraryLogic`, and its settings have `outlineToAdd` and `libraryToGrow`. A module may put
    controls of its own into `rows`. `added` is called when the library has the case.
    """

    def __init__(self, owner: ModuleWidget, added: Callable[[], None]) -> None:
        self._owner, self._after_adding = owner, added
        self._subject: tuple[object, ...] = ()  # what the notice is about
        self.button = push_button(_("Add to library"), _("Store the scan and its outline."), self._add)
        self.rows = Rows(margins=False)
        self.nameEdit = self.rows.add(_("Case name:"), qt.QLineEdit())
        self.nameEdit.placeholderText = _("Optional")
        self.nameEdit.toolTip = _("Stored in the library, so use no patient's name. Left empty, the case is numbered.")
        self.replaceButton = push_button(
            _("Replace it with this outline"),
            _("Store this outline, and only then delete the library's earlier one."),
            lambda: self._again(replace=True),
        )
        self.matchTable = MatchTable()
        self.acceptButton = push_button(
            _("Add it as shown"),
            _("Store the case, with each segment as the structure that is chosen beside it."),
            lambda: self._again(matches=self.matchTable.answers(), accept=True),
        )
        self.declineButton = push_button(_("Do not add it"), _("Leave the library as it is."), self._forget)
        self._answers = equal_buttons(self.acceptButton, self.declineButton)
        self._answered: dict[str, Any] = {}  # the arguments of `addCase` that answer its questions
        self._review: CaseReview | None = None  # that which the table asks about
        self.runner = SectionJobRunner(owner, lambda: owner.scrollToSoon(self.widget))
        self.widget = column(
            self.rows.widget, self.runner.widget, self.matchTable.widget, self._answers, self.replaceButton
        )

    def show(self, is_offered: bool) -> None:
        """It stays hidden unless it `is_offered` in the module's present task, and there is an outline."""
        outline = self._owner.settings.outlineToAdd()
        self.widget.visible = self.button.visible = is_offered and (outline is not None or self.runner.running)
        is_first, is_ready = self._starts_library(), outline is not None and is_drawn(outline)
        self.button.text = _("Start a library") if is_first else _("Add to library")
        if self._owner.review.correcting.has_preview:  # the library would get only the strokes
            self.button.toolTip, is_ready = _("Apply or cancel the tool's preview first."), False
        elif outline is None or not is_ready:
            self.button.toolTip = _("Draw the outline first.")
        elif is_first:
            text = _("Make a new library that holds {outline} and a copy of its scan.")
            self.button.toolTip = text.format(outline=outline.GetName())
        else:
            text = _("Store {outline} and a copy of its scan in the library, to improve later results.")
            self.button.toolTip = text.format(outline=outline.GetName())
        if self._subject != self._current() and not self.runner.running:
            self._forget()
        error = self.runner.error
        if isinstance(error, OpenQuestions) and error.review is not self._review:
            self._review = error.review
            self.matchTable.show(error.review.matches, error.review.structures)
        self._answers.visible = isinstance(error, OpenQuestions)
        self.replaceButton.visible = isinstance(error, AlreadyInLibrary)
        self._answers.enabled = self.replaceButton.enabled = not self._owner.busy
        self.button.enabled = is_ready and not self._owner.busy

    def _starts_library(self) -> bool:
        library = self._owner.settings.libraryToGrow()
        return not library or (isinstance(library, str) and is_unused(absolute(library)))

    def _forget(self) -> None:
        self.runner.notice.clear()
        self.runner.error = None
        self.matchTable.clear()
        self._answers.hide()

    def _current(self) -> tuple[object, ...]:
        outline, library = self._owner.settings.outlineToAdd(), self._owner.settings.libraryToGrow()
        return outline and outline.GetID(), library if isinstance(library, str) else None

    def _add(self) -> None:
        outline, scan = self._owner.settings.outlineToAdd(), self._owner.settings.scan
        if outline is not None and scan is not None and (bare := bare_segments(outline, scan)):
            text = _(
                "These segments seem to be drawn on single slices only: {names}. Later results may be as thin. "
                "Fill them in first, with the tool Complete from slices."
            )
            if not confirm(text.format(names=", ".join(bare)), _("Add it as it is")):
                return
        if outline is not None and is_failure(outline):
            text = _("{name} was judged a failure. A wrong outline in the library spoils later results.")
            if not confirm(text.format(name=outline.GetName()), _("I have corrected it. Add it")):
                return
        self._subject, self._answered = self._current(), {}
        self.matchTable.clear()
        self.runner.run(self._start, self._added)

    def _again(self, **answers: Any) -> None:
        self._answered |= answers
        self.matchTable.clear()
        self.runner.start()

    def _start(self) -> Job[AddResult]:
        """A copy is named after its folder, and any other new library after its first structure."""
        settings = self._owner.settings
        outline, library = settings.outlineToAdd(), settings.libraryToGrow()
        readers.require_segmentation(outline)
        name = next((segment.GetName() or "" for segment in readers.segments_of(outline).values()), "")
        if library and isinstance(library, str):
            name = absolute(library).name
        spare = current_library.spare_document("PriorSeg libraries", name)
        return start(
            self._owner.logic.addCase,
            settings.volumes,
            outline,
            library or spare,
            copyFolder=spare,
            name=self.nameEdit.text.strip(),
            copyLinked=self.runner.copy_linked,
            **self._answered,
        )

    def _added(self, result: AddResult) -> None:
        current_library.announce(result)
        self._after_adding()
        self._subject = self._current()
        self.nameEdit.clear()
        self.runner.notice.show(*_report(result))
        if not _is_plain_match(result):
            self.matchTable.show(result.matches)


def _report(result: AddResult) -> Report:
    if result.replaced:
        text = _("Added as {name}, in place of {old}. Cases in the library: {count}.")
    else:
        text = _("Added as {name}. Cases in the library: {count}.")
    text = text.format(name=", ".join(result.names), old=", ".join(result.replaced), count=len(result.cases))
    moved = [_("From now on the library is {folder}").format(folder=result.folder)] if result.isNew else []
    matched = [_("Each segment is the library's structure of the same name.")] if _is_plain_match(result) else []
    unreviewed = _(
        "The library will not learn from this case, as some of its segments are not completed. "
        "Tick Completed for each, press Add to library again, and replace the case."
    )
    details = [*result.problems, *([] if result.teaches else [unreviewed]), *moved, *result.notes, *matched]
    return Level.WARNING if result.problems else Level.INFO, text, details


def _is_plain_match(result: AddResult) -> bool:
    """Whether a sentence says all that there is to say of how the segments were matched."""
    return all(match.structure == match.segment for match in result.matches)
