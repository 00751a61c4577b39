"""What every strategy is, and what several have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Annotated, ClassVar, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from muster.exceptions import AgentNotFound, StrategyError
from muster.memory import statement
from muster.runtime.calls import Response
from muster.runtime.limits import RunLimits
from muster.runtime.run import Run, successes
from muster.validation import split_commas

Rounds = Annotated[int, AfterValidator(lambda rounds: max(rounds, 1))]
Names = Annotated[list[str], BeforeValidator(split_commas)]
"""Empty means the default."""


class Verdict(NamedTuple):
    final: str
    failure: str | None = None
    """Why `final` is no answer."""

    @classmethod
    def by(cls, deciding: Response) -> "Verdict":
        return cls(str(deciding.value), deciding.error and f"{deciding.agent} failed: {deciding.error}")

    @classmethod
    def nobody_answered(cls, final: str, responses: Collection[Response]) -> "Verdict":
        return cls(final, f"No agent answered. {cls.by(next(iter(responses))).failure}")


class Strategy(BaseModel, ABC):
    """Its fields are its options. Others are ignored."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    name: ClassVar[str]
    reads_memory: ClassVar[bool] = False

    @abstractmethod
    def check(self, team: Collection[str], limits: RunLimits) -> None:
        """Raise where this team cannot play, before any call is made."""

    @abstractmethod
    async def play(self, run: Run) -> Verdict: ...

    def _need(self, count: int, agents: Collection[str]) -> None:
        if len(agents) < count:
            needed = "one agent" if count == 1 else "two agents"
            raise StrategyError(f"The strategy {self.name} needs at least {needed}, and has {len(agents)}.")


def check_names(option: str, names: Iterable[str | None], team: Collection[str]) -> None:
    if unknown := next((name for name in names if name and name not in team), None):
        raise AgentNotFound(f"{option}: agent {unknown!r} is not registered. Use one of: {', '.join(team)}.")


def check_rounds(rounds: int, limits: RunLimits) -> None:
    if rounds > limits.rounds:
        raise StrategyError(f"rounds: at most {limits.rounds}. Ask for fewer, or raise limits.rounds.")


def check_order(order: Collection[str], team: Collection[str], limits: RunLimits) -> None:
    if len(order) > limits.team_agents:
        raise StrategyError(f"order: at most {limits.team_agents} names. List fewer, or raise limits.team_agents.")
    check_names("order", order, team)


def chosen(given: str | None, usual: str, team: Collection[str]) -> str:
    """Who plays a part: the agent given, else the one named for the part, else the first."""
    return given or (usual if usual in team else next(iter(team)))


def statements(responses: Iterable[Response]) -> str:
    return "\n\n".join(statement(response.agent, response.value) for response in successes(responses))
