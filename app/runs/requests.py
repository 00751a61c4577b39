"""What a caller sends: a run to start, and a decision on its plan."""

from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, PositiveInt, model_validator

from app.bodies import Body, ModelName, Name, Text
from app.runs.events import LEADER
from muster.runtime.budget import Budget
from muster.strategies.choice import NAMES

STRATEGIES = (LEADER, *NAMES)


def _folded(word: Any) -> Any:
    return word.strip().lower() if isinstance(word, str) else word


class StrategyOptions(Body):
    """Those of the coordinator's strategies, as `POST /run` takes them."""

    rounds: int | None = None
    judge: str | None = None
    order: list[str] | str | None = None
    supervisor: str | None = None
    workers: list[str] | str | None = None
    timeout: float | None = None
    context: dict[str, Any] | None = None
    cache: bool | None = None


class RunRequest(StrategyOptions):
    message: Text
    agent_names: list[Name] = Field([], description="A leader's specialists, or the agents of another strategy.")
    thread_ids: dict[Name, Name] = Field({}, description="Of an earlier run or of `/init`, to continue with that team.")
    main_agent_name: Name | None = Field(None, description="Default: the team's own leader, or `main-agent`.")
    model: ModelName | None = Field(None, description="The leader's. Under another strategy, every `model` agent's.")
    specialist_model: ModelName | None = Field(None, description="Default: each specialist's own.")
    strategy: Annotated[str, BeforeValidator(_folded)] = Field(LEADER, examples=list(STRATEGIES))
    max_rounds: PositiveInt | None = Field(None, description="How many plans there may be. Default: 8.")
    budget: Budget = Budget()
    run_timeout: float | None = Field(None, ge=0, allow_inf_nan=False, description="The same as `budget.max_seconds`.")
    approve_plans: bool = Field(False, description="Wait for a decision on each plan. For `leader` and `supervisor`.")


class EditedTask(Body):
    agent: Name
    task: Text
    id: Name | None = Field(None, description="In a supervisor's plan.")
    depends_on: list[Name] = []

    @model_validator(mode="before")
    @classmethod
    def _from_pair(cls, data: Any) -> Any:
        """As a leader's last frame gives its dispatches."""
        return dict(zip(("agent", "task"), data, strict=True)) if isinstance(data, list) and len(data) == 2 else data


class Decision(Body):
    decision: Annotated[Literal["approve", "reject"], BeforeValidator(_folded)]
    dispatches: list[EditedTask] | None = Field(
        None,
        # A run shows them as `plan`, and an edit that was ignored under that name would approve what it had replaced.
        validation_alias=AliasChoices("dispatches", "plan"),
        description="With `approve`: the plan to run in its place.",
    )
    feedback: str = Field("", description="For the leader, or the supervisor.")
    round: PositiveInt | None = Field(None, description="Of the plan that you saw. For any other this is a 409.")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.decision == "reject" and self.dispatches:
            raise ValueError("A rejection runs no dispatches. Approve with them, or reject without")
        if self.decision == "approve" and self.dispatches == []:
            raise ValueError("dispatches is empty. Leave it out to approve the plan as it is, or reject the plan")
        return self
