"""Each strategy as a blocking function. These leave no trace, and a `timeout` of None means no limit."""

from collections.abc import Callable, Sequence
from typing import Any

from muster.concurrency import run_blocking
from muster.strategies.execution import Execution, Host

Result = dict[str, Any]


def run_strategy(coord: Host, strategy: str, prompt: str, **kwargs: Any) -> Result:
    """Options that the strategy does not take are ignored."""
    return run_blocking(Execution(coord, prompt, strategy, kwargs).result)


def run_broadcast(coord: Host, prompt: str, rounds: int = 1, timeout: float | None = None) -> Result:
    return run_strategy(coord, "broadcast", prompt, rounds=rounds, timeout=timeout)


def run_sequential(
    coord: Host, prompt: str, order: Sequence[str] | None = None, timeout: float | None = None
) -> Result:
    return run_strategy(coord, "sequential", prompt, order=order, timeout=timeout)


def run_debate(
    coord: Host, prompt: str, rounds: int = 3, judge: str | None = None, timeout: float | None = None
) -> Result:
    return run_strategy(coord, "debate", prompt, rounds=rounds, judge=judge, timeout=timeout)


def run_supervisor(
    coord: Host,
    prompt: str,
    supervisor: str | None = None,
    workers: Sequence[str] | None = None,
    timeout: float | None = None,
) -> Result:
    return run_strategy(coord, "supervisor", prompt, supervisor=supervisor, workers=workers, timeout=timeout)


def run_consensus(coord: Host, prompt: str, judge: str | None = None, timeout: float | None = None) -> Result:
    return run_strategy(coord, "consensus", prompt, judge=judge, timeout=timeout)


def run_relay(
    coord: Host, prompt: str, rounds: int = 2, order: Sequence[str] | None = None, timeout: float | None = None
) -> Result:
    return run_strategy(coord, "relay", prompt, rounds=rounds, order=order, timeout=timeout)


def run_leader(
    coord: Host, prompt: str, leader: str | None = None, max_rounds: int | None = None, timeout: float | None = None
) -> Result:
    return run_strategy(coord, "leader", prompt, leader=leader, max_rounds=max_rounds, timeout=timeout)


# Programs go through this table with any team, and release 0.1.0 fixed what they meet. So it has no `leader`.
STRATEGIES: dict[str, Callable[..., Result]] = {
    "broadcast": run_broadcast,
    "sequential": run_sequential,
    "debate": run_debate,
    "supervisor": run_supervisor,
    "consensus": run_consensus,
    "relay": run_relay,
}
