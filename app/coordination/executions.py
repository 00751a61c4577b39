"""What the server adds to the library's `Execution`, for `POST /run` and for a durable run alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from app.capacity import Capacity
from app.errors import BadRequest, OverBudget
from app.observing.calls import observe
from app.settings import Limits
from muster.exceptions import AgentNotFound, BudgetExceeded, ConfigError, EventError, NoAgents, StrategyError
from muster.runtime.calls import Calls


@dataclass(frozen=True, slots=True)
class CallRules:
    limits: Limits
    capacity: Capacity

    def apply(self, calls: Calls, run_id: str, owner: str, cache_scope: str) -> None:
        """Each call is a turn: it has a turn's time limit, waits for a slot, and is logged and counted."""
        calls.timeout = min(calls.timeout or self.limits.turn_seconds, self.limits.turn_seconds)
        calls.cache_scope = cache_scope
        calls.shared_slot = partial(self.capacity.call_slot, owner)
        observe(calls, run_id)


@contextmanager
def as_gateway_errors() -> Iterator[None]:
    """The library's refusals, as the service's."""
    try:
        yield
    except EventError as error:
        raise BadRequest(str(error), phrase=error.phrase) from None
    except (StrategyError, AgentNotFound, ConfigError, NoAgents) as error:
        raise BadRequest(str(error)) from None
    except BudgetExceeded as error:
        raise OverBudget(error) from None
