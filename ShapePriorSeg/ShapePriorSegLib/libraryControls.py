"""The controls that make a shape model from the current library, and that add a fitted shape to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import qt
from slicer.i18n import tr as _

from priorseg.library.records import StructureInfo
from priorseg.shape.parameters import TrainingParameters
from priorseg_slicer.jobs import Job, start
from priorseg_slicer.libraries import is_unused
from priorseg_slicer.nodes.inputs import absolute
from priorseg_slicer.panels import current_library
from priorseg_slicer.panels.case_adder import CaseAdder
from priorseg_slicer.panels.controls import Rows, column, equal_buttons, path_edit, show_path
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.settings import read_parameters
from ShapePriorSegLib.models import ModelResult
from ShapePriorSegLib.settings import INSPECT, ShapeSettings


class LibraryModeller:
    """A row of the module's form, while there is a current library. `made` receives the model.

    One button makes all its structures one shape. The other lists them, and only then is the library read.
    """

    def __init__(self, owner: ModuleWidget, rows: Rows, made: Callable[[ModelResult], None]) -> None:
        self._owner, self._rows, self._made = owner, rows, made
        self.button = qt.QPushButton(_("Make a model"))
        self.button.connect("clicked()", lambda: self._train(None))
        self.structureButton = qt.QPushButton(_("Of one structure…"))
        self.structureButton.toolTip = _("List the library's structures, and make a shape model of the one you choose.")
        self.structureButton.connect("clicked()", self._list)
        self.menu = qt.QMenu(self.structureButton)
        self.menu.connect("triggered(QAction*)", lambda action: self._train(action.data()))
        self.widget = rows.add(_("From library:"), equal_buttons(self.button, self.structureButton))

    def show(self, settings: ShapeSettings) -> None:
        folder = _library()
        self._rows.set_visible(self.widget, folder is not None and settings.task is not INSPECT)
        text = _("Train a shape model on the cases of {folder}, with all its structures as one shape, and use it.")
        self.button.toolTip = text.format(folder=folder)

    def _list(self) -> None:
        def listed(structures: Sequence[StructureInfo]) -> None:
            self.menu.clear()
            for name in (structure.name for structure in structures if not structure.retired):
                self.menu.addAction(name.replace("&", "&&")).setData(name)
            self.menu.popup(self.structureButton.mapToGlobal(qt.QPoint(0, self.structureButton.height)))

        if (folder := _library()) is not None:
            self._owner.jobPanel.run(lambda: start(self._owner.logic.listStructures, folder), listed)

    def _train(self, structure: str | None) -> None:
        owner, folder = self._owner, _library()
        if folder is None:
            return

        def job() -> Job[ModelResult]:
            file = current_library.spare_document("PriorSeg models", f"{folder.name} {structure or ''}", ".npz")
            parameters = read_parameters(owner.settings.node, TrainingParameters)
            labels = () if structure is None else structure
            return start(owner.logic.train, folder, file, labels, parameters, copyLinked=owner.jobPanel.copy_linked)

        owner.jobPanel.run(job, self._made)


class ShapeAdder:
    """`widget` adds the result under review to the current library, or to another that the user chooses."""

    def __init__(self, owner: ModuleWidget) -> None:
        self._owner = owner
        self._followed: str | None = None  # the current library, when the row last took it over
        self.adder = CaseAdder(owner, self._follow)
        tooltip = _("The library that gets the case. With an empty line or an empty folder, a new one is started.")
        self.folderEdit = self.adder.rows.add(_("Library:"), path_edit(tooltip, owner.store("libraryFolder")))
        self.widget = column(self.adder.button, self.adder.widget)

    def show(self, settings: ShapeSettings, isOffered: bool) -> None:
        if current_library.folder() != self._followed or not settings.node.HasParameter("libraryFolder"):
            self._follow()
        show_path(self.folderEdit, settings.libraryFolder)
        self.adder.show(isOffered)

    def _follow(self) -> None:
        self._owner.settings.libraryFolder = self._followed = current_library.folder()


def _library() -> Path | None:
    """The current library, unless there is none or it is empty."""
    folder = current_library.folder()
    return absolute(folder) if folder and not is_unused(absolute(folder)) else None
