"""Shows an evaluation: its progress on standard error, and its report as tables."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from rich import progress
from rich.cells import cell_len
from rich.console import Console

from app.adapters.text import indented, one_line
from app.evals.contenders import Contender
from app.evals.report import Difference, EvalReport, Measure, ScoredRun
from muster.context import truncate

_PROBLEMS_SHOWN = 5
_REASON_CHARS = 300
_DECIMALS: dict[Measure, int] = {"score": 3, "tokens": 0, "cost": 6, "seconds": 1}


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
