"""What a caller sends: a run to start, and a decision on its plan."""

from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, PositiveInt, model_validator

from app.bodies import Body, Name, Text, folded
from app.run_options import RunOptions
from app.runs.events import Said

MAX_HISTORY = 10_000


class RunRequest(RunOptions):
    message: Text
    team: Name | None = Field(None, description="One of the config's `teams`. Other fields beat its own.")
    thread_ids: dict[Name, Name] = Field({}, description="Of an earlier run or of `/init`, to continue with that team.")
    history: list[Said] = Field([], max_length=MAX_HISTORY, description="The conversation before `message`.")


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
    decision: Annotated[Literal["approve", "reject"], BeforeValidator(folded)]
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
