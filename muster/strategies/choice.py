"""Picks a strategy by its name, and checks its options."""

from collections.abc import Collection, Mapping
from typing import Any

from muster.exceptions import StrategyError
from muster.run.budget import RunLimits
from muster.strategies.broadcast import Broadcast
from muster.strategies.consensus import Consensus
from muster.strategies.debate import Debate
from muster.strategies.leader import Leader
from muster.strategies.relay import Relay
from muster.strategies.sequential import Sequential
from muster.strategies.strategy import Strategy
from muster.strategies.supervisor import Supervisor
from muster.validation import validated

AUTO = "auto"
BY_NAME: dict[str, type[Strategy]] = {
    each.name: each for each in (Broadcast, Sequential, Debate, Supervisor, Consensus, Relay, Leader)
}
NAMES = (AUTO, *BY_NAME)


def known_name(name: object) -> str:
    """Return `name` as it is spelt in `NAMES`, ignoring letter case. Raises `StrategyError`."""
    if (known := str(name).strip().lower()) not in (AUTO, *BY_NAME):
        raise StrategyError(f"Unknown strategy {str(name)[:100]!r}. Use one of: {', '.join(NAMES)}")
    return known


def pick_for(team: Collection[str]) -> str:
    """Return the name of the strategy that `auto` picks for this team."""
    return Broadcast.name if len(team) == 1 else Supervisor.name if "supervisor" in team else Debate.name


def choose(name: object, options: Mapping[str, Any], team: Collection[str], limits: RunLimits) -> Strategy:
    """Build the named strategy, and check it against the team. Raises `StrategyError` or `AgentNotFound`."""
    known = known_name(name)
    strategy = validated(BY_NAME[pick_for(team) if known == AUTO else known], options, StrategyError)
    strategy.check(team, limits)
    return strategy
