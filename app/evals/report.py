"""Sums up scored runs: each contender's means, and how it differs from the baseline.

The confidence intervals stay honest for few cases, and for cases that all agree.

A plain t interval or a bootstrap has no width where all values are equal. So made-up cases at both ends of the scale
are added first, as Agresti and Coull do for a proportion, and Bonett and Price for a paired difference. Nothing is
random, so the same results always give the same interval.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev
from typing import Literal, NamedTuple

from pydantic import BaseModel

Measure = Literal["score", "tokens", "cost", "seconds"]
MEASURES: tuple[Measure, ...] = ("score", "tokens", "cost", "seconds")


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def score_interval(scores: Sequence[float], confidence: float) -> Interval:
    """For the mean of scores from 0 to 1, one for each case."""
    mean, low, high = _padded(scores, (0, 0, 1, 1), confidence)
    return Interval(mean, max(low, 0), min(high, 1))


def score_difference(ours: Sequence[float], baseline: Sequence[float], confidence: float) -> Interval:
    """For the mean of `ours` minus `baseline`, case by case. One made-up case is won, and one is lost."""
    mean, low, high = _padded([a - b for a, b in zip(ours, baseline, strict=True)], (-1, 1), confidence)
    return Interval(mean, max(low, -1), min(high, 1))


def amount_difference(ours: Sequence[float], baseline: Sequence[float], confidence: float) -> Interval:
    """The same for tokens, cost or time, whose scale has no end.

    The made-up cases lie above and below the mean difference by the largest amount that was seen.
    """
    differences = [a - b for a, b in zip(ours, baseline, strict=True)]
    mean, largest = fmean(differences), max(*ours, *baseline)
    return _padded(differences, (mean - largest, mean + largest), confidence)


def _padded(values: Sequence[float], made_up: Sequence[float], confidence: float) -> Interval:
    padded, mean = [*values, *made_up], fmean(values)
    margin = _t_quantile((1 + confidence) / 2, len(padded) - 1) * stdev(padded) / math.sqrt(len(padded))
    return Interval(mean, min(fmean(padded) - margin, mean), max(fmean(padded) + margin, mean))


def _t_quantile(probability: float, degrees: int) -> float:
    """Student's t, by the series 26.7.5 of Abramowitz and Stegun."""
    z = NormalDist().inv_cdf(probability)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))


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
    estimated: bool
    """Whether we counted some of the tokens, for want of the provider's figure."""
    cost: float | None
    seconds: float
    warnings: list[str]


class Estimate(BaseModel, frozen=True):
    mean: float
    low: float
    high: float


class Difference(Estimate, frozen=True):
    """A contender minus the baseline, over the cases that both have a value for."""

    cases: int
    verdict: Literal["higher", "lower", "noise"]


class ContenderSummary(BaseModel, frozen=True):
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
    warnings: dict[str, int]
    """Each with the number of runs that gave it."""


class JudgeUsage(BaseModel, frozen=True):
    runs: int
    tokens: int
    cost: float | None


class EvalReport(BaseModel, frozen=True):
    scorer: str
    cases: int
    repeats: int
    confidence: float
    contenders: list[ContenderSummary]
    """The first is the baseline."""
    judge: JudgeUsage | None
    gate_failures: list[str]
    runs: list[ScoredRun]

    @property
    def flaw(self) -> str | None:
        """Why these figures cannot be relied on, whatever the gate says of them."""
        if unscored := sum(each.unscored for each in self.contenders):
            return f"The scorer has failed on {unscored} of {len(self.runs)} runs. Fix the cause, and run this again."
        if all(run.answer is None for run in self.runs):
            return "Every run has failed. Fix the cause, and run this again with --retry-failed."
        return None


@dataclass(frozen=True, slots=True)
class Gate:
    """What a CI job asks of every contender but the baseline."""

    min_score: float | None = None
    not_worse: bool = False
    better: bool = False

    def failures(self, summaries: Sequence[ContenderSummary]) -> list[str]:
        baseline, *others = summaries
        found = []
        if (self.not_worse or self.better) and baseline.failed == baseline.runs:
            found.append(f"Every run of the baseline {baseline.name} has failed, so there is nothing to compare with.")
        for each in others:
            verdict = each.difference["score"].verdict if "score" in each.difference else None
            # Rounded, as the mean of 0.1 and 0.7 is a hair under 0.4.
            if self.min_score is not None and each.score and round(each.score.mean, 9) < self.min_score:
                found.append(f"{each.name} scores {each.score.mean:.4g}, which is under {self.min_score:g}.")
            if (self.not_worse or self.better) and verdict == "lower":
                found.append(f"{each.name} scores lower than {baseline.name}, beyond noise.")
            elif self.better and verdict != "higher":
                found.append(f"{each.name} does not score higher than {baseline.name} beyond noise.")
        return found


def summarise(runs: Sequence[ScoredRun], confidence: float) -> list[ContenderSummary]:
    """Return a summary for each contender, in the order in which they first appear."""
    by_name: dict[str, list[ScoredRun]] = defaultdict(list)
    for run in runs:
        by_name[run.contender].append(run)
    baseline = next(iter(by_name.values()))
    return [_summary(own, [] if own is baseline else baseline, confidence) for own in by_name.values()]


def total_cost(costs: Sequence[float | None]) -> float | None:
    """None where a part is unknown, as a sum without it would flatter."""
    return None if None in costs else sum(filter(None, costs), 0.0)


def _summary(runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun], confidence: float) -> ContenderSummary:
    scores, cost = list(_by_case(runs, "score").values()), total_cost([run.cost for run in runs])
    differences = {measure: _difference(runs, baseline, measure, confidence) for measure in MEASURES}
    return ContenderSummary(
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
        warnings=Counter(warning for run in runs for warning in run.warnings),
    )


def _difference(
    runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun], measure: Measure, confidence: float
) -> Difference | None:
    ours, theirs = _by_case(runs, measure), _by_case(baseline, measure)
    shared = [case for case in ours if case in theirs]
    if not shared or (measure == "cost" and any(run.cost is None for run in (*runs, *baseline))):
        return None
    interval = score_difference if measure == "score" else amount_difference
    mean, low, high = interval([ours[case] for case in shared], [theirs[case] for case in shared], confidence)
    verdict: Literal["higher", "lower", "noise"] = "higher" if low > 0 else "lower" if high < 0 else "noise"
    return Difference(mean=mean, low=low, high=high, cases=len(shared), verdict=verdict)


def _by_case(runs: Sequence[ScoredRun], measure: Measure) -> dict[str, float]:
    """Average each case's repeats. They are not independent, so together they count as one observation."""
    values: dict[str, list[float]] = defaultdict(list)
    for run in runs:
        if (value := getattr(run, measure)) is not None:
            values[run.case].append(value)
    return {case: fmean(repeats) for case, repeats in values.items()}
