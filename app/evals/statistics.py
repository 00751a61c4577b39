"""Means with confidence intervals that stay honest for few cases, and for cases that all agree.

A plain t interval or a bootstrap has no width where all values are equal. So made-up cases at both ends of the scale
are added first, as Agresti and Coull do for a proportion, and Bonett and Price for a paired difference. Nothing is
random, so the same results always give the same interval.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple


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
