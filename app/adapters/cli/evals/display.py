"""Shows an evaluation: its progress on standard error, its report as tables, and score against cost as an SVG."""

import math
import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import cycle
from pathlib import Path
from typing import Self
from xml.etree.ElementTree import Element, SubElement, tostring

from rich import progress
from rich.cells import cell_len
from rich.console import Console

from app.adapters.text import indented, one_line
from app.evals.contenders import Contender
from app.evals.report import Difference, EvalReport, Measure, ScoredRun
from muster.context import truncate

_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 660, 60, 380
"""The edges of the plot, in pixels."""
_LEGEND_TOP, _LEGEND_ROW, _CHARACTER = 455, 26, 7.5
_COLOURS = ("#0072b2", "#d55e00", "#007a5a", "#a8508a", "#8a6d00", "#444444")
"""After Okabe and Ito, and dark enough for a white digit. The digit tells points apart without colour."""

_PROBLEMS_SHOWN = 5
_REASON_CHARS = 300
_DECIMALS: dict[Measure, int] = {"score": 3, "tokens": 0, "cost": 6, "seconds": 1}


def chart(report: EvalReport) -> str:
    """Tokens stand in for cost unless every contender has a price."""
    is_priced = all(each.cost is not None for each in report.contenders) and any(c.cost for c in report.contenders)
    measure = "cost" if is_priced else "tokens"
    spent = [(each.cost or 0) if is_priced else each.tokens for each in report.contenders]
    step = _round_step((max(spent) or 5) / 5)
    steps = math.floor(max(spent) / float(step)) + 1
    labels = []
    for each, amount in zip(report.contenders, spent, strict=True):
        score = f"{each.score.mean:.3f} ({each.score.low:.3f} to {each.score.high:.3f})" if each.score else "none"
        labels.append(f"{each.name}: score {score}, {measure} {amount:,.{6 if is_priced else 0}f}")

    width = max(_RIGHT + 40, _LEFT + 40 + round(_CHARACTER * max(map(cell_len, labels))))
    height, title = _LEGEND_TOP + _LEGEND_ROW * len(labels), f"Score against {measure}"
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", role="img")
    svg.attrib |= {"width": str(width), "height": str(height), "font-family": "sans-serif", "font-size": "13"}
    _add(svg, "title", title)
    _add(svg, "rect", width=width, height=height, fill="white")
    _add(svg, "text", title, x=_LEFT, y=26, font_size=17, font_weight="bold")
    about = f"Cases: {report.cases}. Scorer: {report.scorer}. Bars are {report.confidence * 100:g}% intervals."
    _add(svg, "text", about, x=_LEFT, y=45, fill="#555")
    _draw_axes(svg, f"{measure.capitalize()} for one run", step, steps)

    for place, (each, amount, label, colour) in enumerate(zip(report.contenders, spent, labels, cycle(_COLOURS))):
        if each.score:
            x, low, high = _x(amount / float(step * steps)), _y(each.score.low), _y(each.score.high)
            _add(svg, "path", d=f"M{x - 6} {low}h12m-6 0V{high}m-6 0h12", stroke=colour, stroke_width=2, fill="none")
            _draw_point(svg, x, _y(each.score.mean), place + 1, colour)
        _draw_point(svg, _LEFT + 10, y := _LEGEND_TOP + _LEGEND_ROW * place, place + 1, colour)
        _add(svg, "text", label, x=_LEFT + 28, y=y + 4)
    return tostring(svg, encoding="unicode") + "\n"


def _draw_axes(svg: Element, name: str, step: Decimal, steps: int) -> None:
    for score in (0, 0.25, 0.5, 0.75, 1):
        _add(svg, "path", d=f"M{_LEFT} {_y(score)}H{_RIGHT}", stroke="#ddd" if score else "#555")
        _add(svg, "text", f"{score:.2f}", x=_LEFT - 12, y=_y(score) + 4, text_anchor="end")
    for tick in range(steps + 1):
        _add(svg, "path", d=f"M{_x(tick / steps)} {_TOP}V{_BOTTOM}", stroke="#ddd" if tick else "#555")
        _add(svg, "text", f"{(step * tick).normalize():,f}", x=_x(tick / steps), y=_BOTTOM + 25, text_anchor="middle")
    _add(svg, "text", name, x=_x(0.5), y=_BOTTOM + 47, text_anchor="middle")
    _add(svg, "text", "Score", transform=f"translate(18 {_y(0.5)}) rotate(-90)", text_anchor="middle")


def _draw_point(svg: Element, x: int, y: int, number: int, colour: str) -> None:
    _add(svg, "circle", cx=x, cy=y, r=10, fill=colour, stroke="white")
    _add(svg, "text", str(number), x=x, y=y + 4, fill="white", font_size=12, font_weight="bold", text_anchor="middle")


def _add(svg: Element, tag: str, text: str = "", **attributes: object) -> None:
    element = SubElement(svg, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    element.text = "".join(filter(str.isprintable, one_line(text)))  # XML cannot hold every character.


def _round_step(least: float) -> Decimal:
    """Return the next 1, 2 or 5 times a power of ten."""
    power = Decimal(10) ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if float(power * factor) >= least)


def _x(share: float) -> int:
    return round(_LEFT + share * (_RIGHT - _LEFT))


def _y(score: float) -> int:
    return round(_BOTTOM - score * (_BOTTOM - _TOP))


class Progress:
    """A bar on a terminal, and elsewhere a line for each run."""

    def __init__(self, contenders: Sequence[Contender], total: int, kept: int, results: Path) -> None:
        self._total, self._done, self._failed, self._tokens, self._results = total, 0, 0, 0, results
        _say(f"{total} runs: {kept} are in {results} already, and {total - kept} are to do.")
        first: dict[str, Contender] = {}
        for each in contenders:
            if (twin := first.setdefault(each.fingerprint(), each)) is not each:
                _say(f"Warning: {each.name} is set up exactly as {twin.name} is.")
        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        console = Console(stderr=True)
        self._bar = progress.Progress(
            *columns, "{task.description}", console=console, transient=True, disable=not console.is_terminal
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self._done < self._total:
            _say(f"Stopped. The finished runs are in {self._results}, and the same command goes on from them.")

    def add(self, run: ScoredRun, *, is_new: bool) -> None:
        self._done += 1
        self._failed += run.answer is None
        self._tokens += run.tokens
        self._bar.update(self._task, description=f"{self._failed} failed, {self._tokens:,} tokens")
        if is_new:
            self._bar.advance(self._task)
        else:  # Stored runs take no time, and would promise too early an end.
            self._bar.reset(self._task, completed=self._done)
        if is_new and (self._bar.disable or run.answer is None or run.score is None):
            _say(f"[{self._done}/{self._total}] {_outcome(run)}")


def _say(line: str) -> None:
    print(one_line(line), file=sys.stderr, flush=True)


def _outcome(run: ScoredRun) -> str:
    repeat = f", repeat {run.repeat}" if run.repeat > 1 else ""
    what = "failed" if run.answer is None else "not scored" if run.score is None else f"scored {run.score:.3g}"
    why = "" if run.score == 1 else f" {truncate(run.reason, _REASON_CHARS)}"
    return one_line(f"{run.contender}, case {run.case}{repeat}: {what}.{why}")


def report_lines(report: EvalReport, *, details: bool) -> Iterator[str]:
    """With `details`, begin with each run that has scored under 1."""
    for run in report.runs if details else ():
        if run.score != 1:
            answer = [indented(f"  Answer: {run.answer}")] if run.answer is not None else []
            yield from (_outcome(run), indented(f"  Question: {run.question}"), *answer, "")

    interval, (baseline, *others) = f"{report.confidence * 100:g}% interval", report.contenders
    repeats = f" Repeats: {report.repeats}." if report.repeats > 1 else ""
    yield one_line(
        f"Cases: {report.cases}.{repeats} Scorer: {report.scorer}. Tokens, cost and seconds are for one run."
    )
    yield ""
    rows: list[Sequence[str]] = [("Contender", "Score", interval, "Failed", "Tokens", "Cost", "Seconds")]
    for each in report.contenders:
        score = (
            (f"{each.score.mean:.3f}", f"{each.score.low:.3f} to {each.score.high:.3f}") if each.score else ("-", "-")
        )
        cost = "-" if each.cost is None else f"{each.cost:.6f}"
        rows.append(
            (each.name, *score, f"{each.failed}/{each.runs}", f"{each.tokens:,.0f}", cost, f"{each.seconds:.1f}")
        )
    yield from _table(rows, words={0})
    yield ""
    compared: list[Sequence[str]] = [(f"Against {baseline.name}", "Measure", "Difference", interval, "Verdict")]
    for each in others:
        for place, (measure, difference) in enumerate(each.difference.items()):
            compared.append(("" if place else each.name, measure, *_difference_cells(measure, difference)))
    yield from _table(compared, words={0, 1, 4})
    if notes := list(map(one_line, _notes(report))):
        yield from ("", *notes)


def _difference_cells(measure: Measure, difference: Difference) -> tuple[str, str, str]:
    mean, low, high = (f"{n:+z,.{_DECIMALS[measure]}f}" for n in (difference.mean, difference.low, difference.high))
    return mean, f"{low} to {high}", difference.verdict


def _table(rows: Sequence[Sequence[str]], words: set[int]) -> Iterator[str]:
    """Align the columns in `words` to the left. No cell is cut or wrapped, whatever the terminal's width."""
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (cell + gap if n in words else gap + cell for n, (cell, gap) in enumerate(zip(row, gaps, strict=True)))
        yield "  ".join(padded).rstrip()


def _notes(report: EvalReport) -> Iterator[str]:
    baseline = report.contenders[0]
    for each in report.contenders:
        if (score := each.difference.get("score")) and score.verdict == "noise":
            yield f"The difference in score between {each.name} and {baseline.name} may be noise: its interval holds 0."
        for warning, count in each.warnings.items():
            yield f"{each.name}, in {count} of {each.runs} runs: {warning}"
    if any(run.estimated for run in report.runs):
        yield "Some tokens are estimated, as the provider gave no count."
    if judge := report.judge:
        cost = "" if judge.cost is None else f", cost {judge.cost:.6f}"
        yield f"The judge is counted apart: {judge.runs} runs, {judge.tokens:,} tokens{cost}."
    if failed := [run for run in report.runs if run.answer is None]:
        yield f"Failed runs score 0, and there are {len(failed)}. Add --retry-failed to do them again."
        yield from map(_outcome, failed[:_PROBLEMS_SHOWN])
    if unscored := [run for run in report.runs if run.score is None]:
        yield f"Runs that could not be scored are left out of the scores, and there are {len(unscored)}."
        yield from map(_outcome, unscored[:_PROBLEMS_SHOWN])
