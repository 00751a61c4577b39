"""What a caller sends: a run to start or to retry, a decision on what it waits for, and a message for it."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PositiveInt,
    PrivateAttr,
    model_validator,
)

from app.bodies import Body, CountableBudget, FileIds, ModelName, Name, NamedTeam, RunOptions, Text
from app.errors import NotFound
from app.settings import name_key
from muster.run.budget import Budget
from muster.run.events import Said
from muster.run.views import ClientTool
from muster.validation import folded

MAX_HISTORY = 10_000
MAX_ADDED_CHARS = 20_000
"""In an answer, or in a message that steers a run."""
MAX_METADATA = 32
MAX_CLIENT_TOOLS = 128
_NEAR = 0.75
"""How alike two names must be for one to count as a slip for the other."""
_MAX_NAMED = 100
"""Unknown fields of one body that are looked at."""

Metadata = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=64)], Annotated[str, Field(max_length=512)]],
    Field(max_length=MAX_METADATA),
]


class _Checked(Body):
    """A body whose unknown fields give warnings. A slip for a field that protects the user is refused."""

    protective: ClassVar[Mapping[str, Sequence[str]]] = {}
    """Those fields, each with the other names that people are known to give it."""
    _warnings: list[str] = PrivateAttr([])

    @model_validator(mode="wrap")
    @classmethod
    def _note_unknown_fields(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        body = validate(data)
        if isinstance(data, dict):
            unknown = [name for name, value in data.items() if value is not None and name not in cls.known_names()]
            body._warnings = [cls._about_unknown(name[:100]) for name in unknown[:_MAX_NAMED]]
        return body

    @classmethod
    def known_names(cls) -> Collection[str]:
        return cls.model_fields

    @classmethod
    def _about_unknown(cls, name: str) -> str:
        plain = re.sub(r"[\W_]", "", name.lower())
        for field, others in cls.protective.items():
            if plain in others or get_close_matches(plain, [field.replace("_", "")], cutoff=_NEAR):
                raise ValueError(f"{name!r} is no field, and ignoring it would not be safe. Did you mean {field}?")
        names = [*cls.model_fields, *(f"budget.{each}" for each in Budget.model_fields if "budget" in cls.model_fields)]
        [nearest] = get_close_matches(name.lower(), names, n=1, cutoff=0)
        return f"The field {name!r} is unknown, and was ignored. The nearest is {nearest}."

    @property
    def warnings(self) -> list[str]:
        return self._warnings


class RunRequest(RunOptions, _Checked):
    protective = {
        "approve_plans": ("approve", "approval", "planapproval", "requireapproval", "requiresapproval"),
        "budget": (),
        "output_schema": ("responseschema",),
    }
    checks_length: ClassVar[bool] = True

    message: Text
    team: Name | None = Field(None, description="One of the config's `teams`. Other fields beat its own.")
    thread_ids: dict[Name, Name] = Field({}, description="Of an earlier run or of `/init`, to continue with that team.")
    history: list[Said] = Field([], max_length=MAX_HISTORY, description="The conversation before `message`.")
    continues: Name | None = Field(None, description="An earlier run. This is the next question of its conversation.")
    files: FileIds = []
    client_tools: list[ClientTool] = Field([], max_length=MAX_CLIENT_TOOLS, description="Tools that you run yourself.")
    metadata: Metadata = Field({}, description="Your own values. They are returned with the run, and given to tools.")
    language: Annotated[Literal["zh", "en"] | None, BeforeValidator(folded)] = Field(
        None, description="Of this run's notices. Default: the config's."
    )


class AnyLengthRequest(RunRequest):
    """A run that is started also where its message is too long for its models.

    In a retry, the turns that must read it whole may be done. In an evaluation, its failure is a result.
    """

    checks_length = False


class RetryRequest(_Checked):
    protective = {"budget": ()}

    budget: CountableBudget | None = Field(None, description="In place of the run's own. Nothing of it is spent yet.")
    model: ModelName | None = Field(None, description="In place of the run's `model`.")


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


class Decision(_Checked):
    protective: ClassVar[Mapping[str, Sequence[str]]] = {
        "dispatches": ("tasks", "task", "plans", "steps", "edits", "editedplan", "newplan", "assignments")
    }

    decision: Annotated[Literal["approve", "reject"], BeforeValidator(folded)]
    dispatches: list[EditedTask] | None = Field(
        None,
        # A run shows them as `plan`, and an edit that was ignored under that name would approve what it had replaced.
        validation_alias=AliasChoices("dispatches", "plan"),
        description="With `approve`: the plan to run in its place.",
    )
    feedback: str = Field("", description="For the leader, or the supervisor.")
    round: PositiveInt | None = Field(None, description="Of the plan that you saw. For any other this is a 409.")

    @classmethod
    def known_names(cls) -> Collection[str]:
        return {*cls.model_fields, "plan"}

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.decision == "reject" and self.dispatches:
            raise ValueError("A rejection runs no dispatches. Approve with them, or reject without")
        if self.decision == "approve" and self.dispatches == []:
            raise ValueError("dispatches is empty. Leave it out to approve the plan as it is, or reject the plan")
        return self


def _as_text(answer: Any) -> Any:
    return json.dumps(answer) if isinstance(answer, int | float) else answer


def _as_result(result: Any) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


class PendingDecision(Decision):
    """For an entry of any kind. A field that its kind does not take is refused."""

    protective = {**Decision.protective, "arguments": ("args", "params", "parameters", "input", "editedarguments")}

    decision: Annotated[Literal["approve", "reject"] | None, BeforeValidator(folded)] = Field(  # type: ignore[assignment]
        None, description="On a tool call or a plan. `reject` also declines to answer a question."
    )
    arguments: dict[str, Any] | None = Field(
        None, description="With `approve`: what the tool gets, in place of its own."
    )
    answer: Annotated[Text | None, BeforeValidator(_as_text)] = Field(
        None, max_length=MAX_ADDED_CHARS, description="To a question."
    )
    result: Annotated[str | None, BeforeValidator(_as_result, json_schema_input_type=Any)] = Field(
        None, description="Of a client's tool: text, or any JSON value."
    )
    feedback: str = Field("", max_length=MAX_ADDED_CHARS, description="For the agent.")


class SteeringRequest(Body):
    message: Text = Field(max_length=MAX_ADDED_CHARS)


class UnknownTeam(NotFound):
    phrase = "team not found"

    def __init__(self, name: str, teams: Sequence[NamedTeam]) -> None:
        known = ", ".join(team.name for team in teams)
        remedy = f"Use one of: {known}." if known else "List some under `teams` in the config."
        super().__init__(f"There is no team {name[:100]!r}. {remedy}")


def team_named(teams: Sequence[NamedTeam], name: str) -> NamedTeam:
    for team in teams:
        if name_key(team.name) == name_key(name):
            return team
    raise UnknownTeam(name, teams)


def apply_named_team(request: RunRequest, teams: Sequence[NamedTeam]) -> RunRequest:
    """What the request sets itself beats the team's, but for the budget, which it can only lower."""
    if request.team is None:
        return request
    team = team_named(teams, request.team)
    taken = {name: getattr(team, name) for name in RunOptions.model_fields.keys() - request.model_fields_set}
    return request.model_copy(update=taken | {"team": team.name, "budget": request.budget.under(team.budget)})
