"""A validation as one HTML page, with SVG charts, that needs no other file, no network and no script."""

from __future__ import annotations

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np

from priorseg import __version__
from priorseg.evaluation import Score
from priorseg.io import atomic_path
from priorseg.runtime.wording import counted
from priorseg.validation.results import Estimate, Trial, Validation, estimate, limits_of_agreement
from priorseg.validation.track_record import BAD, GOOD, TRUSTED, TrackRecord

_WIDTH, _HEIGHT = 520, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 505, 12, 252
_MOST_CHARTS, _MOST_RANGES = 12, 150
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 64em; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ccd3dc }
table { border-collapse: collapse; margin: .8em 0; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; text-align: right; border-bottom: 1px solid #e4e8ee; overflow-wrap: normal }
th:first-child, td:first-child, .words td, .words th { text-align: left; overflow-wrap: anywhere }
figure { margin: 1em 0; break-inside: avoid } img { max-width: 100%; max-height: 22em } figcaption { font-weight: 600 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26em, 100%), 1fr)); gap: 0 2em }
svg { max-width: 34em; font-size: 13px; text-anchor: middle } circle { fill: #1f66b3; fill-opacity: .75 }
.data, .limit { stroke: #1f66b3; stroke-width: 1.5; fill: none }
.limit { stroke-dasharray: 5 4 } .grid { stroke: #e4e8ee } .range { stroke: #1f66b3; stroke-opacity: .25 }
"""


@dataclass(frozen=True)
class _Axis:
    title: str
    ticks: np.ndarray
    pixels: tuple[int, int]
    logarithmic: bool = False

    @classmethod
    def over(cls, title: str, values: Sequence[float], pixels: tuple[int, int]) -> _Axis:
        """A linear axis with round ticks that covers the finite values."""
        low, high = np.nanmin(values), np.nanmax(values)
        rough = max(high - low, 0.01 * abs(high), 1e-9) / 5
        steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
        step = steps[steps >= rough][0]
        first = np.floor(low / step + 1e-9)
        return cls(title, step * np.arange(first, max(np.ceil(high / step - 1e-9), first + 1) + 1), pixels)

    def at(self, value: float) -> str:
        scale = np.log if self.logarithmic else np.asarray
        return f"{np.interp(scale(value), scale(self.ticks[[0, -1]]), self.pixels):.1f}"


def size_curve(sizes: Sequence[int], dice: Sequence[Estimate]) -> str:
    """Dice with its interval against the number of cases."""
    x = _Axis("Cases in the library", np.array(sizes), (_LEFT + 15, _RIGHT - 15), logarithmic=True)
    y = _Axis.over("Mean Dice", np.clip(dice, 0, 1).ravel().tolist(), (_BOTTOM, _TOP))
    points = " ".join(f"{x.at(size)},{y.at(own.mean)}" for size, own in zip(sizes, dice, strict=True))
    marks = [f'<polyline class="data" points="{points}"/>']
    for size, own in zip(sizes, dice, strict=True):
        if np.isfinite(own.low):
            marks.append(f'<path class="data" d="M{x.at(size)} {y.at(own.low)}V{y.at(own.high)}"/>')
        marks.append(_dot(x.at(size), y.at(own.mean), f"{size} cases: {own.mean:.3f}"))
    return _chart(x, y, marks)


def agreement(results: np.ndarray, references: np.ndarray, names: Sequence[str], limits: Estimate, unit: str) -> str:
    """A Bland-Altman plot of sizes in `unit`."""
    means, differences = (results + references) / 2, results - references
    x = _Axis.over(f"Mean of the two, {unit}", means.tolist(), (_LEFT, _RIGHT))
    y = _Axis.over(f"Result minus outline, {unit}", [0, *differences, *limits], (_BOTTOM, _TOP))
    marks = [
        f'<path class="{kind}" d="M{_LEFT} {y.at(level)}H{_RIGHT}"/>'
        for kind, level in zip(("data", "limit", "limit"), limits, strict=True)
        if np.isfinite(level)
    ]
    marks += [_dot(x.at(a), y.at(b), name) for a, b, name in zip(means, differences, names, strict=True)]
    return _chart(x, y, marks)


def estimates_against_truth(record: TrackRecord) -> str:
    """A dot for each structure, with its range as a line. On the diagonal, the estimate is right."""
    values = [1, *record.dice, *record.estimates]
    x, y = _Axis.over("True Dice", values, (_LEFT, _RIGHT)), _Axis.over("Reliability", values, (_BOTTOM, _TOP))
    marks = [f'<path class="limit" d="M{_LEFT} {_BOTTOM}L{_RIGHT} {_TOP}"/>']
    rows = list(zip(record.dice, record.estimates, record.ranges, record.names, strict=True))
    if len(rows) <= _MOST_RANGES:
        ranged = ((dice, ends) for dice, _, ends, _ in rows if np.isfinite(ends).all())
        marks += [f'<path class="range" d="M{x.at(dice)} {y.at(low)}V{y.at(high)}"/>' for dice, (low, high) in ranged]
    return _chart(x, y, marks + [_dot(x.at(dice), y.at(own), name) for dice, own, _, name in rows])


def _dot(x: str, y: str, title: str) -> str:
    return f'<circle cx="{x}" cy="{y}" r="3.5"><title>{escape(title)}</title></circle>'


def _chart(x: _Axis, y: _Axis, marks: Sequence[str]) -> str:
    parts = [f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{y.title} against {x.title}">']
    for tick in y.ticks:
        parts.append(f'<path class="grid" d="M{_LEFT} {y.at(tick)}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y.at(tick)}" dy="4" text-anchor="end">{tick + 0:g}</text>')
    parts += [f'<text x="{x.at(tick)}" y="{_BOTTOM + 18}">{tick:g}</text>' for tick in x.ticks]
    parts.append(f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 8}">{x.title}</text>')
    parts.append(f'<text transform="translate(14 {(_TOP + _BOTTOM) / 2}) rotate(-90)">{y.title}</text>')
    return "".join([*parts, *marks, "</svg>"])


def write_report(validation: Validation, path: str | Path) -> None:
    """Write a validation as one HTML page, atomically. It shows slices of the worst cases, and every case's name.

    Parameters
    ----------
    validation
        From `validate`.
    path
        The file to write. The page needs no other.

    Examples
    --------
    >>> import priorseg
    >>> validation = priorseg.validate(priorseg.open_library("cases"), ["vote"])
    >>> priorseg.validation.write_report(validation, "report.html")
    """
    title = f"Validation of {validation.library}"
    head = (
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; """
        f"""style-src 'unsafe-inline'">{_tag("title", title)}<style>{_STYLE}</style></head><body>{_tag("h1", title)}"""
    )
    sections = (_summary, _structures, _estimates, _sizes, _volumes, _worst, _method)
    page = "\n".join([head, *(part for section in sections for part in section(validation)), "</body></html>"])
    with atomic_path(path) as temporary:
        temporary.write_text(page, "utf-8", "replace")


def groups(validation: Validation) -> Iterator[tuple[str, list[Trial]]]:
    """The scored trials of each method, with those of pre-segmented cases apart, each under its heading."""
    for presegmented in False, True:
        for method in validation.methods:
            own = [t for t in validation.trials if (t.method, t.presegmented) == (method, presegmented) and t.scores]
            if own:
                yield (f"{method}, pre-segmented cases" if presegmented else method), own


def mean_dice(trials: Sequence[Trial]) -> Estimate:
    """Dice averaged over structures and then cases."""
    return estimate([trial.dice for trial in trials], [trial.person for trial in trials])


def _summary(validation: Validation) -> Iterator[str]:
    people = "1 person" if validation.people == 1 else f"{validation.people} people"
    yield _tag(
        "p", f"{counted(validation.cases, 'case')} of {people}. Each was segmented without any case of its person."
    )
    yield _tag("p", "Dice runs from 0, no overlap with your outline, to 1. Brackets hold 95% confidence intervals.")
    rows = [
        (
            heading,
            len(own),
            f"{np.median([trial.training_cases for trial in own]):g}",
            _interval(mean_dice(own), 3, 1),
            f"{min(trial.dice for trial in own):.3f}",
            sum(trial.failure is not None for trial in own),
        )
        for heading, own in groups(validation)
    ]
    yield _table(("Method", "Cases tested", "Cases that helped", "Mean Dice", "Worst case", "Marked as failed"), rows)
    if any(trial.presegmented for trial in validation.trials):
        yield _tag("p", "Pre-segmented cases began as PriorSeg's own results, so their scores flatter it.")
    yield from (_tag("p", note) for note in validation.notes)
    if troubled := [trial for trial in validation.trials if trial.failure]:
        fates = [(t.case, t.method, "Counted" if t.scores else "Not tested", t.failure) for t in troubled]
        yield _table(("Case", "Method", "In the figures", "What went wrong"), fates, "words")


def _structures(validation: Validation) -> Iterator[str]:
    yield _tag("h2", "Accuracy of each structure")
    yield _tag("p", "95% of either boundary lies within HD95 of the other. A structure that one side lacks has none.")
    for heading, trials in groups(validation):
        rows = []
        for name, own in _by_structure(trials).items():
            people, (dice, hd95) = (
                [trial.person for trial, _ in own],
                zip(*((s.dice, s.hd95_mm) for _, s in own), strict=True),
            )
            figures = _interval(estimate(dice, people), 3, 1), f"{min(dice):.3f}", _interval(estimate(hd95, people), 2)
            rows.append((name, len(own), *figures, np.isinf(hd95).sum()))
        yield _tag("h3", heading)
        yield _table(("Structure", "Cases", "Dice", "Worst Dice", "HD95, mm", "Missing on one side"), rows)


def _estimates(validation: Validation) -> Iterator[str]:
    yield _tag("h2", "Does it know when it is wrong?")
    yield _tag(
        "p",
        f"A false alarm is a case with a mean Dice of {GOOD} or more that was marked as failed. A miss is a structure "
        f"with a Dice under {BAD} whose reliability read {TRUSTED} or more. A range should hold nine results of ten.",
    )
    records = {heading: TrackRecord.of(trials) for heading, trials in groups(validation)}
    rows = [
        (
            heading,
            f"{own.false_alarms} of {own.good}",
            f"{own.misses} of {own.bad}",
            "-" if np.isnan(own.distance) else f"{own.distance:.3f}",
            "-" if np.isnan(own.coverage) else f"{own.coverage:.0%}",
        )
        for heading, own in records.items()
    ]
    yield _table(
        ("Method", "False alarms", "Misses", "Reliability's mean distance from Dice", "Ranges that held"), rows
    )
    figures = (
        f"<figure>{_tag('figcaption', heading)}{estimates_against_truth(own)}</figure>"
        for heading, own in records.items()
        if own.names
    )
    yield f'<div class="charts">{"".join(figures)}</div>'


def _sizes(validation: Validation) -> Iterator[str]:
    by_size = defaultdict(list)
    for trial in validation.curve:
        if trial.scores:
            by_size[trial.training_cases].append(trial)
    yield _tag("h2", "Accuracy against library size")
    if len(sizes := sorted(by_size)) < 2:
        yield _tag("p", "This was not measured: it was turned off, or the library has too few cases.")
        return
    dice, last = [mean_dice(by_size[size]) for size in sizes], by_size[sizes[-1]]
    subjects = counted(len(last), "pre-segmented case" if last[0].presegmented else "case")
    yield _tag("p", f"{subjects}, segmented by {last[0].method} from random smaller libraries.")
    yield _tag("p", "If the curve still rises at its right end, more cases will help.")
    rows = [(size, _interval(own, 3, 1)) for size, own in zip(sizes, dice, strict=True)]
    yield f'<div class="charts">{size_curve(sizes, dice)}<div>{_table(("Cases", "Mean Dice"), rows)}</div></div>'


def _volumes(validation: Validation) -> Iterator[str]:
    yield _tag("h2", "Volume agreement")
    yield _tag("p", "The bias is the result's volume minus your outline's. 95% of differences lie within the limits.")
    for heading, trials in groups(validation):
        rows, figures = [], []
        unit = " or ".join(sorted({score.unit.symbol for trial in trials for score in trial.scores})) or "mL"
        for name, own in _by_structure(trials).items():
            results, references = np.array(
                [(score.unit.convert(score.result_ml), score.unit.convert(score.reference_ml)) for _, score in own]
            ).T
            limits, mean = limits_of_agreement(results, references), references.mean()
            span = f"{limits.low:+.3g} to {limits.high:+.3g}" if np.isfinite(limits.low) else "-"
            rows.append(
                (name, f"{mean:.3g}", f"{limits.mean:+.3g}", f"{limits.mean / mean:+.1%}" if mean else "-", span)
            )
            chart = agreement(results, references, [trial.case for trial, _ in own], limits, unit)
            figures.append((mean, f"<figure>{_tag('figcaption', name)}{chart}</figure>"))
        yield _tag("h3", heading)
        yield _table(("Structure", f"Outlined, {unit}", f"Bias, {unit}", "Bias", f"Limits of agreement, {unit}"), rows)
        if len(figures) > _MOST_CHARTS:
            figures = sorted(figures, reverse=True)[:_MOST_CHARTS]
            yield _tag("p", f"The {_MOST_CHARTS} largest structures:")
        yield f'<div class="charts">{"".join(figure for _, figure in figures)}</div>'


def _worst(validation: Validation) -> Iterator[str]:
    yield _tag("h2", "The worst cases")
    yield _tag("p", "The result is in colour and your outline in white. Either may be the one that is wrong.")
    for trial, picture in validation.overlays:
        name = f"{trial.case} (pre-segmented)" if trial.presegmented else trial.case
        caption = f"{name}: Dice {trial.dice:.3f} by {trial.method}"
        image = f'<img alt="{escape(caption)}" src="data:image/png;base64,{base64.b64encode(picture).decode()}">'
        yield f"<figure>{_tag('figcaption', caption)}{image}</figure>"


def _method(validation: Validation) -> Iterator[str]:
    yield _tag("h2", "How this was measured")
    yield _tag(
        "p",
        "Fusion methods leave out one person at a time. A built library or a shape model is made anew for each fold. "
        "A pre-segmented case never helps one that was outlined from scratch. A case is not judged on a structure that "
        "most cases have and it lacks. Intervals are Student's, with each person as one observation. The figures hold "
        "for scans like these, and not for another scanner, protocol or disease.",
    )
    yield _tag("p", f"PriorSeg {__version__} is for research and is not a certified medical device.")


def _by_structure(trials: Iterable[Trial]) -> dict[str, list[tuple[Trial, Score]]]:
    found = defaultdict(list)
    for trial in trials:
        for score in trial.scores:
            found[score.name].append((trial, score))
    return dict(sorted(found.items(), key=lambda item: (item[1][0][1].value, item[0])))


def _interval(value: Estimate, decimals: int, most: float = np.inf) -> str:
    mean, low, high = (f"{number:.{decimals}f}" for number in np.clip(value, 0, most))
    return "-" if np.isnan(value.mean) else mean if np.isnan(value.low) else f"{mean} ({low} to {high})"


def _tag(name: str, text: object) -> str:
    """An element that holds text. Every word on the page passes through here or through `escape`."""
    return f"<{name}>{escape(str(text))}</{name}>"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "") -> str:
    lines = ["".join(_tag("th", cell) for cell in header), *("".join(_tag("td", cell) for cell in row) for row in rows)]
    return f'<table class="{kind}">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'
