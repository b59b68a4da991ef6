"""What the panel says when a job has ended: a level, a sentence and details."""

from __future__ import annotations

from collections.abc import Sequence

from slicer.i18n import tr as _

from MultiAtlasFusionLib.classifying import AtlasResult
from MultiAtlasFusionLib.combining import ConsensusResult
from MultiAtlasFusionLib.exchange import CaseInfo
from MultiAtlasFusionLib.growing import AddResult
from MultiAtlasFusionLib.libraries import BuildResult
from MultiAtlasFusionLib.segmenting import FusionResult
from priorseg_slicer.panels.notice import Level, Report, failed


def segmented(result: FusionResult) -> Report:
    details = [_("Left out {case}: {reason}").format(case=case, reason=why) for case, why in result.leftOut.items()]
    details += result.notes
    if result.failure is not None:
        return failed(result.failure, details)
    level = Level.WARNING if result.leftOut else Level.INFO
    return level, _("Done. Cases used: {count}.").format(count=len(result.used)), details


def built(result: BuildResult) -> Report:
    text = _("Built a library of {count} cases. Apply now uses it.")
    return Level.INFO, text.format(count=len(result.cases)), result.notes


def added(result: AddResult) -> Report:
    if result.replaced:
        text = _("Added as {name}, in place of {old}. Cases in the library: {count}.")
    else:
        text = _("Added as {name}. Cases in the library: {count}.")
    text = text.format(name=", ".join(result.names), old=", ".join(result.replaced), count=len(result.cases))
    moved = [_("From now on the library is {folder}").format(folder=result.folder)] if result.isNew else []
    return Level.WARNING if result.problems else Level.INFO, text, [*result.problems, *moved, *result.notes]


def checked(cases: Sequence[CaseInfo]) -> Report:
    details = [f"{case.name}: {'; '.join(case.problems)}" for case in cases if case.problems]
    if details:
        return Level.WARNING, _("Load these cases, and correct or remove them:"), details
    return Level.INFO, _("No case stands out from the others."), ()


def classified(result: AtlasResult) -> Report:
    if result.failure is not None:
        return failed(result.failure, result.notes)
    return Level.INFO, _("Done. Classes: {count}.").format(count=len(result.classes)), result.notes


def combined(result: ConsensusResult) -> Report:
    return Level.INFO, _("Done. Raters combined: {count}.").format(count=len(result.raters)), result.notes
