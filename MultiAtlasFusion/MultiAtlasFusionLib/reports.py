"""What the panel says when a job on a library or a folder has ended: a level, a sentence and details."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from slicer.i18n import tr as _

from MultiAtlasFusionLib.records import (
    BuildResult,
    CaseInfo,
    FolderResult,
    Headline,
    RemovalResult,
    ValidationResult,
)
from priorseg.cohort.records import Status
from priorseg.library.records import FEWEST_TO_LEARN, LearningReport
from priorseg_slicer.panels.notice import Level, Report


def segmentedFolder(result: FolderResult) -> Report:
    counts = Counter(record.status for record in result.records)
    text = _("Segmented {good} of {count} scans. The figures are in {table}.")
    text = text.format(good=counts[Status.OK], count=len(result.records), table=result.table.name)
    details = []
    for record in result.records:
        name = Path(record.scan).name
        if record.status is Status.FAILED:
            details.append(_("Do not use the result of {scan}: {reason}").format(scan=name, reason=record.message))
        elif record.status is Status.ERROR:
            details.append(f"{name}: {record.message.removeprefix(f'{record.scan}: ')}")
    level = Level.WARNING if details else Level.INFO
    if kept := sum(record.resumed for record in result.records):
        details.append(_("Kept from an earlier run: {count}.").format(count=kept))
    notes = Counter(note for record in result.records for note in record.notes)
    details += [_("In {count} of the scans: {note}").format(count=count, note=note) for note, count in notes.items()]
    return level, text, [*details, *result.notes]


def validated(result: ValidationResult) -> Report:
    text = _("{cases} cases of {people} people. Overlap with your outlines (Dice), from 0 to 1:")
    details = [*map(_headline, result.headlines), *result.troubles, *result.notes]
    level = Level.WARNING if result.troubles else Level.INFO
    return level, text.format(cases=result.cases, people=result.people), details


def _headline(line: Headline) -> str:
    if math.isnan(line.low):
        text = _("{method}: mean {dice:.2f} on {cases} cases, worst {worst:.2f}")
    else:
        text = _("{method}: mean {dice:.2f} (95%: {low:.2f} to {high:.2f}) on {cases} cases, worst {worst:.2f}")
    return text.format(**vars(line))


def built(result: BuildResult) -> Report:
    text = _("Built a library of {count} cases. Apply now uses it.")
    return Level.INFO, text.format(count=len(result.cases)), result.notes


def removed(names: Sequence[str], result: RemovalResult) -> Report:
    retired = [_("What the library had learned is deleted too.")] if result.isRetired else []
    return Level.INFO, _("Removed {cases}.").format(cases=", ".join(names)), retired


def learned(report: LearningReport) -> Report:
    if any(row.trust for row in report.structures):
        text = _("Learned from {count} cases. Apply now uses the network.")
    else:
        text = _("Learned from {count} cases. The network does not help yet, so it is not used.")
    return Level.INFO, text.format(count=report.learned), ()


def learningSummary(report: LearningReport) -> str:
    """`LearningReport.summary` in sentences that can be translated."""
    helped = sum(row.trust > 0 for row in report.structures)
    if not report.learned:
        sentences = [_("No network has been trained.")]
        if not report.can_learn:
            sentences.append(_("That needs {fewest} cases. Cases that count so far: {counting}."))
    else:
        sentences = [_("Learned from {learned} cases.")]
        if not helped:
            sentences.append(_("On {held_out} held-out cases the network did not help, so it is not used."))
        else:
            if report.decides_alone:
                sentences.append(_("The network decides alone, as the structures have no usual place."))
            elif helped == len(report.structures):
                sentences.append(_("The network has a say in every structure."))
            else:
                sentences.append(_("The network has a say in {helped} of {count} structures."))
            sentences.append(_("On {held_out} held-out cases, Dice goes from {before:.3f} to {after:.3f}."))
        if report.waiting:
            sentences.append(_("Cases yet to be learned: {waiting}."))
    if report.unreviewed:
        sentences.append(_("Cases that do not count, as their segments were not completed: {unreviewed}."))
    _cases, before, after = report.history[-1] if report.history else (0, 0.0, 0.0)
    figures = {"fewest": FEWEST_TO_LEARN, "helped": helped, "count": len(report.structures)}
    return " ".join(sentences).format(**vars(report), **figures, before=before, after=after)


def checked(cases: Sequence[CaseInfo]) -> Report:
    details = [f"{case.name}: {'; '.join(case.problems)}" for case in cases if case.problems]
    if details:
        return Level.WARNING, _("Load these cases, and correct or remove them:"), details
    return Level.INFO, _("No case stands out from the others."), ()
