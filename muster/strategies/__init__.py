"""The ways in which a team can work together, a module each."""

from muster.strategies.functions import (
    STRATEGIES,
    run_broadcast,
    run_consensus,
    run_debate,
    run_leader,
    run_relay,
    run_sequential,
    run_strategy,
    run_supervisor,
)

__all__ = [
    "STRATEGIES",
    "run_broadcast",
    "run_consensus",
    "run_debate",
    "run_leader",
    "run_relay",
    "run_sequential",
    "run_strategy",
    "run_supervisor",
]
