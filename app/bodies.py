"""What the bodies of several features share, and the options of a run, which a named team in the config has too."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveInt, StringConstraints, model_validator

from muster.files.store import MAX_FILES
from muster.json_schema import checked_schema
from muster.messages import ORCHESTRATION
from muster.run.budget import Budget
from muster.strategies.choice import NAMES
from muster.strategies.leader import DEFAULT_LEADER, LEADER
from muster.validation import folded

STRATEGIES = tuple(dict.fromkeys((LEADER, *NAMES)))


class Body(BaseModel):
    """A request's body. Unknown fields are ignored, and `null` stands for a field that was left out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("This must be a JSON object")
        return {key: value for key, value in data.items() if value is not None}


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("This must not be blank")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, max_length=256)]
"""Empty, as a form's unset choice is, means the default."""
FileIds = Annotated[
    list[Name], Field(max_length=MAX_FILES, description="From `POST /api/files`. They then belong to the conversation.")
]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def can_specialise(name: str, skills: Sequence[str]) -> bool:
    return name != DEFAULT_LEADER and ORCHESTRATION not in skills


def _countable(budget: Budget) -> Budget:
    if max(budget.max_calls or 0, budget.max_tokens or 0) >= 2**63:
        raise ValueError("This number is too large. For no limit, leave it out")
    return budget


CountableBudget = Annotated[Budget, AfterValidator(_countable)]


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


class RunOptions(StrategyOptions):
    agent_names: list[Name] = Field([], description="A leader's specialists, or the agents of another strategy.")
    main_agent_name: Name | None = Field(None, description="Default: the team's own leader, or `main-agent`.")
    model: ModelName | None = Field(None, description="The leader's. Under another strategy, every `model` agent's.")
    specialist_model: ModelName | None = Field(None, description="Default: each specialist's own.")
    strategy: Annotated[str, BeforeValidator(folded)] = Field(LEADER, examples=list(STRATEGIES))
    max_rounds: PositiveInt | None = Field(None, description="How many plans there may be. Default: 8.")
    budget: CountableBudget = Budget()
    run_timeout: float | None = Field(None, ge=0, allow_inf_nan=False, description="The same as `budget.max_seconds`.")
    approve_plans: bool = Field(False, description="Wait for a decision on each plan. For `leader` and `supervisor`.")
    ask_user: bool = Field(False, description="Let agents put questions to the user, and wait for the answers.")
    output_schema: dict[str, Any] | None = Field(None, description="A JSON Schema. The run's `output` then meets it.")
    webhook: Name | None = Field(None, description="One of the config's `webhooks`, to hear of its end and its waits.")


class NamedTeam(RunOptions, frozen=True, coerce_numbers_to_str=True):
    """One entry of the config's `teams`."""

    name: Name
    description: str = ""
    stream_answer: bool = False
    agent_names: list[Name] = Field(min_length=1)
    output_schema: Annotated[dict[str, Any], AfterValidator(checked_schema)] | None = None
