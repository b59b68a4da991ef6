"""Have libraries learn in the background, one after another, while the user goes on working."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from slicer.i18n import tr as _

from MultiAtlasFusionLib import libraries, reports
from priorseg.errors import Cancelled
from priorseg.library.records import LearningReport
from priorseg.progress import Progress
from priorseg_slicer.jobs import Job, Steps, Work
from priorseg_slicer.panels.dialogs import ask_for_pytorch, has_refused_pytorch
from priorseg_slicer.panels.job_runner import AnswerNeeded, JobRunner
from priorseg_slicer.panels.notice import Level, Report


class Stage(Enum):
    CHECKING = auto()  # whether there is anything to learn, which takes a moment
    INSTALLING = auto()
    LEARNING = auto()


@dataclass(frozen=True)
class LearningRequest:
    """Unless it `isExplicit`, a library learns only if it has new cases, and a refusal of PyTorch stands."""

    folder: Path
    minutes: float
    isExplicit: bool = False


class BackgroundLearner(JobRunner):
    """It knows libraries only by their folders, so it outlasts the scene and the choice of another library.

    `current` is the request at work, and `outcomes` says for each folder how its last one ended. `progressed` is
    called often while there is a job, and `ended` after each.
    """

    poll_seconds = 0.05

    def __init__(self, changed: Callable[[], None]) -> None:
        self.current: LearningRequest | None = None
        self.stage = Stage.CHECKING
        self.outcomes: dict[Path, Report] = {}
        self._installation: Work[None] | None = None  # of PyTorch, agreed to and not yet begun
        self._waiting: dict[Path, LearningRequest] = {}
        self.progressed: Callable[[], None] = changed
        self.ended = self._announce = changed
        super().__init__(self._begin, self._learned, self._goOn)

    @property
    def cancelling(self) -> bool:
        return self._cancelling

    @property
    def isGettingPyTorch(self) -> bool:
        return self._installation is not None or (self.running and self.stage is Stage.INSTALLING)

    def isAtWorkOn(self, folder: Path | None) -> bool:
        return self.current is not None and self.current.folder == folder

    def isWaitingFor(self, folder: Path | None) -> bool:
        return folder in self._waiting

    def request(self, request: LearningRequest) -> None:
        """Learn now, or else after the present job, which does not see cases that were added since it began."""
        if request.isExplicit or request.folder not in self._waiting:
            self._waiting[request.folder] = request
        self._goOn()

    def restart(self, request: LearningRequest) -> None:
        """As `request`, but a case has gone, so what is being learned from it could not be kept."""
        if self.job is not None and self.isAtWorkOn(request.folder) and self.stage is Stage.LEARNING:
            self.job.supersede()
        self.request(request)

    def cancel(self) -> None:
        if self.current is not None:
            self._waiting.pop(self.current.folder, None)
        super().cancel()

    def askForPyTorch(self) -> None:
        self._installation = ask_for_pytorch()

    def _goOn(self) -> None:
        if not self.running:
            if self.current is not None:
                self.ended()
            self.current = next(iter(self._waiting.values()), None)
            if self.current is not None:
                self.start()
        self._announce()

    def _begin(self) -> Job[LearningReport | None]:
        request = self.current
        assert request is not None
        self._waiting.pop(request.folder, None)
        self.outcomes.pop(request.folder, None)
        self.stage = Stage.CHECKING
        return Job(lambda progress: self._work(request, progress))

    def _work(self, request: LearningRequest, progress: Progress) -> Steps[LearningReport | None]:
        if self._installation is not None:
            install, self._installation, self.stage = self._installation, None, Stage.INSTALLING
            yield from install(progress)
        state = yield from libraries.learningState(request.folder, progress)
        if not state.report.can_learn or not (state.report.waiting or request.isExplicit):
            return None
        if not state.hasPyTorch:
            if request.isExplicit or not has_refused_pytorch():
                raise AnswerNeeded(self._offerPyTorch)
            return None
        self.stage = Stage.LEARNING
        return (yield from libraries.learn(request.folder, request.minutes, 0, progress, background=True))

    def _offerPyTorch(self) -> None:
        self.askForPyTorch()
        if self._installation is not None:
            self.start()

    def _learned(self, report: LearningReport | None) -> None:
        if report is not None:
            self._record(reports.learned(report))

    def _explain(self, error: Exception) -> None:
        if isinstance(error, Cancelled) and not str(error):
            error = Cancelled(_("Learning was cancelled. The library is as it was."))
        super()._explain(error)
        self._record((self.notice.level or Level.ERROR, self.notice.text, ()))

    def _record(self, outcome: Report) -> None:
        if self.current is not None:
            self.outcomes[self.current.folder] = outcome

    def _show_progress(self) -> None:
        if self.running:
            self.progressed()
