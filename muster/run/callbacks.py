"""A program's own functions, as the person who approves tool calls and answers questions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from muster.blocking import call_either
from muster.exceptions import AgentError
from muster.json_schema import violations
from muster.run.views import Decided, Pending

_BY = "callback"


@dataclass(frozen=True, slots=True)
class Callbacks:
    on_approval: Callable[[Pending], Any] | None
    """True approves, and a dict approves with those arguments. Anything else rejects, and text is its feedback."""
    on_question: Callable[[Pending], Any] | None
    """It returns the answer, or None to decline."""

    @property
    def kinds(self) -> list[str]:
        return [kind for kind, given in (("tool", self.on_approval), ("question", self.on_question)) if given]

    async def decide(self, entry: Pending) -> Decided:
        """Whatever this raises fails the turn that has asked."""
        callback = self.on_approval if entry.kind == "tool" else self.on_question
        assert callback
        said = await call_either(callback, entry.model_copy(deep=True))
        if entry.kind != "tool":
            return entry.decided("reject", _BY) if said is None else entry.decided("answer", _BY, answer=str(said))
        if isinstance(said, dict):
            if problems := await violations(said, entry.parameters or {}):
                raise AgentError(f"on_approval gave arguments that {entry.tool} does not take. {' '.join(problems)}")
            return entry.decided("approve", _BY, arguments=said)
        return entry.decided(
            "approve" if said is True else "reject", _BY, feedback=said if isinstance(said, str) else None
        )
