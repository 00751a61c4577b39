"""Sums up scored runs: each contender's means, and how it differs from the baseline."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from app.evals.statistics import paired_interval, score_interval

Measure = Literal["score", "tokens", "cost", "seconds"]
MEASURES: tuple[Measure, ...] = ("score", "tokens", "cost", "seconds")


class ScoredRun(BaseModel, frozen=True):
    contender: str
    case: str
    repeat: int
    question: str
    expected: list[str]
    answer: str | None
    """None where the run has failed."""
    score: float | None
    """None where the scorer has failed."""
    reason: str
    tokens: int
    cost: float | None
    seconds: float


class Estimate(BaseModel, frozen=True):
    mean: float
    low: float
    high: float


class Difference(Estimate, frozen=True):
    """A contender minus the baseline, over the cases that both have a value for."""

    cases: int
    verdict: Literal["higher", "lower", "noise"]


class Summary(BaseModel, frozen=True):
    name: str
    runs: int
    failed: int
    unscored: int
    score: Estimate | None
    tokens: float
    """This, `cost` and `seconds` are means for one run."""
    cost: float | None
    seconds: float
    total_tokens: int
    total_cost: float | None
    difference: dict[Measure, Difference]
    """Empty for the baseline."""


class JudgeUsage(BaseModel, frozen=True):
    runs: int
    tokens: int
    cost: float | None


class Report(BaseModel, frozen=True):
    scorer: str
    cases: int
    repeats: int
    confidence: float
    contenders: list[Summary]
    """The first is the baseline."""
    judge: JudgeUsage | None
    gate_failures: list[str]
    runs: list[ScoredRun]


def summarise(runs: Sequence[ScoredRun], confidence: float) -> list[Summary]:
    """Return a summary for each contender, in the order in which they first appear."""
    by_name: dict[str, list[ScoredRun]] = defaultdict(list)
    for run in runs:
        by_name[run.contender].append(run)
    baseline = next(iter(by_name.values()))
    return [_summary(own, [] if own is baseline else baseline, confidence) for own in by_name.values()]


def total_cost(costs: Sequence[float | None]) -> float | None:
    """None where a part is unknown, as a sum without it would flatter."""
    return None if None in costs else sum(filter(None, costs), 0.0)


def _summary(runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun], confidence: float) -> Summary:
    scores, cost = list(_by_case(runs, "score").values()), total_cost([run.cost for run in runs])
    differences = {measure: _difference(runs, baseline, measure, confidence) for measure in MEASURES}
    return Summary(
        name=runs[0].contender,
        runs=len(runs),
        failed=sum(run.answer is None for run in runs),
        unscored=sum(run.score is None for run in runs),
        score=Estimate(**score_interval(scores, confidence)._asdict()) if scores else None,
        tokens=fmean(run.tokens for run in runs),
        cost=None if cost is None else cost / len(runs),
        seconds=fmean(run.seconds for run in runs),
        total_tokens=sum(run.tokens for run in runs),
        total_cost=cost,
        difference={measure: difference for measure, difference in differences.items() if difference},
    )


def _difference(
    runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun], measure: Measure, confidence: float
) -> Difference | None:
    ours, theirs = _by_case(runs, measure), _by_case(baseline, measure)
    shared = [case for case in ours if case in theirs]
    if not shared or (measure == "cost" and any(run.cost is None for run in (*runs, *baseline))):
        return None
    # Tokens, cost and time have no upper end, so the largest value that was seen stands in for one.
    scale = 1 if measure == "score" else max(*ours.values(), *theirs.values())
    mean, low, high = paired_interval([ours[c] for c in shared], [theirs[c] for c in shared], scale, confidence)
    if measure == "score":
        low, high = max(low, -1), min(high, 1)
    verdict: Literal["higher", "lower", "noise"] = "higher" if low > 0 else "lower" if high < 0 else "noise"
    return Difference(mean=mean, low=low, high=high, cases=len(shared), verdict=verdict)


def _by_case(runs: Sequence[ScoredRun], measure: Measure) -> dict[str, float]:
    """Average each case's repeats. They are not independent, so together they count as one observation."""
    values: dict[str, list[float]] = defaultdict(list)
    for run in runs:
        if (value := getattr(run, measure)) is not None:
            values[run.case].append(value)
    return {case: fmean(repeats) for case, repeats in values.items()}
