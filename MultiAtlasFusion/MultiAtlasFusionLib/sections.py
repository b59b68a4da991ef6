"""What the sections below Apply share: the panel as they see it, and the frame round each."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ctk
import qt

from MultiAtlasFusionLib.backgroundLearning import BackgroundLearner, LearningRequest
from MultiAtlasFusionLib.settings import FusionSettings
from priorseg_slicer.libraries import AddResult
from priorseg_slicer.panels import current_library
from priorseg_slicer.panels.controls import column
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.settings import FOLDER


class SectionedWidget(ModuleWidget):
    """The part of the module's widget that its sections use.

    Each section adds to `libraryViews` what makes it read the library anew. The `learner` is not among the `runners`,
    so it never makes the panel `busy`.
    """

    learner: BackgroundLearner

    def __init__(self, parent: Any = None) -> None:
        self.libraryViews: list[Callable[[], None]] = []
        super().__init__(parent)

    @property
    def settings(self) -> FusionSettings:
        return FusionSettings(self.logic.getParameterNode())

    def cleanup(self) -> None:
        self.learner.cleanup()
        super().cleanup()

    def useLibrary(self, folder: Path) -> None:
        """Choose a library that has just been made or changed."""
        self.settings.source, self.settings.folder = FOLDER, str(folder)
        current_library.remember(folder)
        self.libraryChanged()

    def takeAddition(self, addition: AddResult) -> None:
        """This or another module has added a case to a library."""
        self.useLibrary(addition.folder)
        self.learnAfterChange(addition.folder, addition.replacesTeacher and self.learner.isAtWorkOn(addition.folder))

    def libraryChanged(self, spared: Callable[[], None] | None = None) -> None:
        """Have the `libraryViews` read it anew, but for one that is up to date."""
        for forget in self.libraryViews:
            if forget != spared:
                forget()

    def learnAfterChange(self, folder: Path, interrupts: bool = False) -> None:
        """Have a library learn what is new, if the user wants that. With `interrupts`, a job on it begins again."""
        request = LearningRequest(folder, self.settings.learningParameters.minutes)
        self.learner.outcomes.pop(folder, None)
        if interrupts:
            self.learner.restart(request)
        elif self.settings.learning:
            self.learner.request(request)


def section(owner: SectionedWidget, title: str, tooltip: str, *controls: Any) -> Any:
    """A collapsed section, which scrolls into view when it is opened."""

    def toggled(collapsed: bool) -> None:
        owner.refreshSoon()
        if not collapsed:
            owner.scrollToSoon(widget, toTop=True)

    widget = ctk.ctkCollapsibleButton()
    widget.text, widget.toolTip = title, tooltip
    qt.QVBoxLayout(widget).addWidget(column(*controls))
    widget.collapsed = True
    widget.connect("contentsCollapsed(bool)", toggled)
    return widget
