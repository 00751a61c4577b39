"""What an attempt and its executor know of each other."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple, Protocol


class Leg(NamedTuple):
    """The part of a run from its start, or from a decision, up to its end or its next wait."""

    run_id: str
    number: int


class Steps(Protocol):
    """Checkpoints. They hold no text: what a step has done is in the run's log before the step ends."""

    async def step(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Do `work`, unless an earlier attempt has. Every attempt must begin the same steps in the same order."""

    async def wait(self, tasks: list[Any], *, return_when: str) -> tuple[Any, Any]:
        """`asyncio.wait`, with the result that it had in an earlier attempt."""


Play = Callable[[Leg, Steps], Coroutine[Any, Any, bool]]
"""Makes an attempt. False where the leg is left for another."""
