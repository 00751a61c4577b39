"""The intervals hold the true value as often as they say, by simulation."""

import math
from random import Random

import pytest

from app.evals.report import amount_difference, score_difference, score_interval

TRIALS = 400
LEAST_COVERAGE = 0.925
"""95%, less what chance takes from so few trials."""


def coverage(interval_of, truth):
    random = Random(0)
    intervals = [interval_of(random) for _ in range(TRIALS)]
    return sum(each.low <= truth <= each.high for each in intervals) / TRIALS


@pytest.mark.parametrize("cases", [1, 3, 10, 60])
@pytest.mark.parametrize(("wins", "losses"), [(0.25, 0.25), (0.03, 0), (0.2, 0.02), (0.9, 0)])
def test_scores_and_their_differences(cases, wins, losses):
    def difference(random):
        pairs = random.choices([(1, 0), (0, 1), (1, 1)], [wins, losses, 1 - wins - losses], k=cases)
        return score_difference(*zip(*pairs, strict=True), 0.95)

    def score(random):
        return score_interval([random.random() < wins for _ in range(cases)], 0.95)

    assert coverage(difference, wins - losses) >= LEAST_COVERAGE
    assert coverage(score, wins) >= LEAST_COVERAGE


@pytest.mark.parametrize("cases", [2, 10, 60])
def test_tokens_with_a_long_tail(cases):
    def difference(random):
        ours, baseline = ([scale * random.lognormvariate(0, 0.7) for _ in range(cases)] for scale in (5, 1))
        return amount_difference(ours, baseline, 0.95)

    assert coverage(difference, 4 * math.exp(0.7**2 / 2)) >= LEAST_COVERAGE


def test_cases_that_all_agree_leave_doubt_which_shrinks():
    ties = [score_difference([1] * cases, [1] * cases, 0.95) for cases in (5, 50, 500)]
    assert [round(each.high, 2) for each in ties] == [0.53, 0.06, 0.01]
    assert [score_difference([1] * cases, [0] * cases, 0.95).low > 0 for cases in (4, 6)] == [False, True]


def test_with_many_cases_it_is_the_textbook_interval():
    """Of 1,000 pairs, 150 are won and 100 lost: 0.05 plus or minus 1.96 * sqrt(0.2475 / 1000)."""
    interval = score_difference([1] * 150 + [0] * 850, [0] * 150 + [1] * 100 + [0] * 750, 0.95)
    assert interval == pytest.approx((0.05, 0.0192, 0.0808), abs=0.0003)
