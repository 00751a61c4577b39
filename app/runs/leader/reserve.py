"""Keeps back from a run's budget what the leader's last call will need."""

from app.runs.story import Story
from muster.exceptions import BudgetExceeded
from muster.models.usage import Usage
from muster.runtime.budget import BudgetManager

_SHARE_KEPT = 0.2


def spare_budget(story: Story) -> BudgetManager:
    """What may still be spent before that call.

    Kept back are one call, a fifth of the time, and of tokens and cost a fifth or the leader's dearest turn so far.
    """
    budget, led = story.terms.budget, [turn.usage for turn in story.turns.values() if turn.start.leads]
    tokens = _less(budget.max_tokens, max((usage.total_tokens for usage in led), default=0))
    spare = BudgetManager(
        budget.max_calls and budget.max_calls - 1,
        None if tokens is None else int(tokens),
        _less(budget.max_cost, max((usage.cost for usage in led), default=0)),
        _less(budget.max_seconds, 0),
    )
    spare.carry_over(story.calls, story.seconds_at_work)
    return spare


def is_near_its_end(story: Story) -> bool:
    try:
        spare_budget(story).reserve()
    except BudgetExceeded:
        return True
    return False


def likely_usage(story: Story) -> Usage:
    """Of a turn yet to be taken: as much as the dearest so far."""
    return max(story.calls, key=lambda usage: (usage.cost, usage.total_tokens), default=Usage())


def _less(limit: float | None, dearest: float) -> float | None:
    return None if limit is None else max(limit - max(limit * _SHARE_KEPT, dearest), 0)
