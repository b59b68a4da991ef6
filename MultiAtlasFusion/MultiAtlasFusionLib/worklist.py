"""Step through a folder's results in the scene, one at a time."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from MultiAtlasFusionLib import cohorts, openedResults
from priorseg.cohort.records import Record, Status
from priorseg.cohort.worklist import Worklist
from priorseg.errors import Cancelled, InputError
from priorseg.progress import SILENT, Progress
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Pause, Steps, blocking
from priorseg_slicer.nodes.inputs import Pair, is_completed
from priorseg_slicer.nodes.writers import is_failure, scan_of


class WorklistSession:
    """The results of a folder, the least reliable first. In the Python console:

    session = MultiAtlasFusionLogic().worklist("/data/results", slicer.mrmlScene)
    scan, result = session.open()
    scan, result = session.next()
    session.close()

    Each step saves the open result if it was changed, takes it and its scan out of the scene, and loads another. If
    saving fails, `InputError` is raised and nothing moves. If loading fails, the next step goes on past that result.

    `worklist` has the records and the position, and `notes` what else there is to say of the last step.
    """

    def __init__(self, worklist: Worklist, scene: Any) -> None:
        self.worklist = worklist
        self.notes: list[str] = []
        self._scene = scene
        self._resultId = ""  # a node would be kept in memory after its deletion
        self._isSaving = False
        self._untouched = ""  # the digest of a result that has taken the open one's place, as it came

    @property
    def result(self) -> Any | None:
        """The segmentation node that is open."""
        node, record = self._scene.GetNodeByID(self._resultId), self.worklist.current
        isOpen = node is not None and record is not None and openedResults.fileOf(node) == record.output
        return node if isOpen else None

    @property
    def scan(self) -> Any | None:
        """The volume node that is open."""
        return None if self.result is None else scan_of(self.result)

    @property
    def isChanged(self) -> bool:
        """Whether there is anything to save."""
        return self.result is not None and openedResults.isChanged(self.result)

    @property
    def hasNewWork(self) -> bool:
        """Whether there is anything for `autosave`."""
        return self.scan is not None and self.isChanged and openedResults.digest(self.result) != self._untouched

    @blocking
    def open(self, name: str | None = None, progress: Progress = SILENT) -> Steps[Pair]:
        """Go to the result with this file name, or else to where the user was, and return its scan and itself."""
        if name is None:
            index = self.worklist.position if self.result is not None else self.worklist.resuming()
        else:
            index = self.worklist.index_of(name)
        if index is None and name is None:
            text = _("{folder} holds no results of PriorSeg's. Choose the folder that they were saved in.")
            raise InputError(text.format(folder=self.worklist.folder))
        if index is None:
            raise InputError(_("{folder} has no result {name}.").format(folder=self.worklist.folder, name=name))
        return self._goTo(index, progress)

    @blocking
    def next(self, progress: Progress = SILENT) -> Steps[Pair | None]:
        """Go to the next result that is not completed. If there is no other, only save, and return None."""
        return self._step(self.worklist.following(), progress)

    @blocking
    def previous(self, progress: Progress = SILENT) -> Steps[Pair | None]:
        """Go back by one result, completed or not. At the first, only save, and return None."""
        position = self.worklist.position
        return self._step(position - 1 if position else None, progress)

    @blocking
    def save(self, progress: Progress = SILENT) -> Steps[Record | None]:
        """Save the open result's segments and Completed marks, if they were changed, and return its record."""
        yield from self._step(None, progress)
        return self.worklist.current

    @blocking
    def autosave(self, progress: Progress = SILENT) -> Steps[None]:
        """Save new work in a process of its own, so that corrections need not wait. A step waits for it."""
        yield from self._awaitSaving()
        if self.hasNewWork:
            yield from self._write(progress, apart=True)

    def markUntouched(self) -> None:
        """Have `autosave` leave the file alone until the open result is edited. A new one may not be the better one."""
        self._untouched = "" if self.result is None else openedResults.digest(self.result)

    @blocking
    def close(self, progress: Progress = SILENT) -> Steps[None]:
        """Save the open result, and take it out of the scene."""
        self.notes = []
        yield from self._save(progress)
        self._remove()

    def replaceResult(self, segmentationNode: Any) -> bool:
        """Have another result of a library for the open scan saved in its place. Returns whether it will be.

        A failure takes the place of a sound result only once it is completed, as the table would call it sound.
        """
        if segmentationNode is self.result:
            return True
        record = self.worklist.current
        if record is None or self.result is None or not openedResults.canStandFor(segmentationNode, self.result):
            return False
        if is_failure(segmentationNode) and record.status is Status.OK and not is_completed(segmentationNode):
            return False
        openedResults.release(self.result, segmentationNode)
        self._resultId = segmentationNode.GetID()
        return True

    def release(self) -> None:
        """Leave the open result in the scene, unsaved, so that the next step can go on without it."""
        if self.result is not None:
            openedResults.release(self.result)

    def _step(self, index: int | None, progress: Progress) -> Steps[Pair | None]:
        if index is not None:
            return (yield from self._goTo(index, progress))
        self.notes = []
        yield from self._save(progress)
        return None

    def _goTo(self, index: int, progress: Progress) -> Steps[Pair]:
        yield from self._awaitSaving()
        self.notes = []
        if index != self.worklist.position or self.scan is None:
            yield from self._save(progress)
            self._remove()  # first, so that two scans are never in memory together
        elif not self.isChanged and openedResults.opened(self.worklist.records[index], self._scene) is None:
            self._remove()  # its file was replaced meanwhile
        elif self.isChanged:
            return self.scan, self.result
        self.worklist, record = replace(self.worklist, position=index), self.worklist.records[index]
        yield from cohorts.call("rememberPlace", progress, record=record)
        if self._scene.IsClosing():
            raise Cancelled
        scan, result = yield from openedResults.load(record, self._scene, progress)
        self._resultId = result.GetID()
        return scan, result

    def _save(self, progress: Progress) -> Steps[None]:
        yield from self._awaitSaving()
        while self.isChanged:  # again, if it was edited meanwhile
            yield from self._write(progress, apart=False)

    def _awaitSaving(self) -> Steps[None]:
        while self._isSaving:
            yield Pause.WAITING

    def _write(self, progress: Progress, apart: bool) -> Steps[None]:
        record, self._isSaving, self._untouched = self.worklist.current, True, ""
        assert record is not None
        try:
            saved = yield from openedResults.save(record, self._scene, self.worklist.errors, progress, apart)
        finally:
            self._isSaving = False
        records = tuple(saved if own is record else own for own in self.worklist.records)
        self.worklist, self.notes = replace(self.worklist, records=records), list(saved.notes)

    def _remove(self) -> None:
        if self.result is None or self._scene.IsClosing():
            return
        scan = self.scan
        if (kept := openedResults.remove(self.result)) and scan is not None:
            for node in kept:
                node.SetDisplayVisibility(False)
            text = _("{scan} stays in the scene, since other work on it is saved nowhere else: {names}.")
            self.notes.append(text.format(scan=scan.GetName(), names=", ".join(node.GetName() for node in kept)))


def start(folder: Path, scene: Any, progress: Progress) -> Steps[WorklistSession]:
    return WorklistSession((yield from cohorts.readWorklist(folder, progress)), scene)
