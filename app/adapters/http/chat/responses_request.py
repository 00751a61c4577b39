"""A request of OpenAI's Responses API, read as the chat request that asks for the same."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field

from app.adapters.http.chat.schemas import ChatRequest
from app.adapters.http.streaming import pending_as_question
from app.auth.caller import Caller
from app.bodies import Body, Name
from app.errors import BadRequest, NotFound
from app.runs.requests import MAX_HISTORY, Metadata
from app.runs.service import RunService
from muster.run.views import Pending, RunView
from muster.validation import validated

_ID = re.compile(r"(?:resp|msg)_([0-9a-f-]{36})(?:_(\d{1,4}))?")
_MAX_REFERENCES = 500


class ResponseId(NamedTuple):
    """A run gives one response for each question that it puts, and then one for its end."""

    run_id: str
    answers: int = 0
    """How many of its questions had been answered when this response began."""

    @classmethod
    def read(cls, text: str) -> Self:
        if not (found := _ID.fullmatch(text)):
            raise NotFound(f"You have no response {text[:100]!r}.", phrase="response not found")
        return cls(found[1], int(found[2] or 0))

    def as_id(self, prefix: str = "resp") -> str:
        return f"{prefix}_{self.run_id}" + (f"_{self.answers}" if self.answers else "")

    def question_in(self, run: RunView) -> Pending | None:
        """Return the question with which this response has ended, if it has."""
        questions = [*questions_answered(run), *(entry for entry in run.pending if entry.question)]
        return next(iter(questions[self.answers :]), None)


def questions_answered(run: RunView) -> list[Pending]:
    return [each for each in run.decisions if each.question and each.decision != "withdraw"]


class ResponsePart(Body):
    type: str = Field(description="`input_text`, `output_text`, `input_image` or `input_file`.")
    text: str = ""
    image_url: str | None = Field(None, description="A `data:` URL. Muster fetches no address.")
    file_id: Name | None = Field(None, description="From `POST /api/files`.")
    file_data: str = Field("", description="Its content in Base64, or as a `data:` URL.")
    filename: str = ""

    def as_chat(self) -> dict[str, Any]:
        if self.type in ("input_text", "output_text", "text", "refusal"):
            return {"type": "text", "text": self.text}
        if self.image_url:
            return {"type": "image_url", "image_url": self.image_url}
        is_file = self.type in ("input_image", "input_file")
        return {"type": "file" if is_file else self.type, "file": self.model_dump()}


def _as_parts(content: Any) -> Any:
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else content


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class ResponseItem(Body):
    type: str = Field(
        "message", description="`message`, or `item_reference` for an earlier answer. Others are ignored."
    )
    id: str = ""
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Annotated[
        list[ResponsePart], BeforeValidator(_as_parts, json_schema_input_type=str | list[ResponsePart])
    ] = []


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    schema_: dict[str, Any] | None = Field(None, alias="schema")


class ResponseText(Body):
    format: ResponseFormat = ResponseFormat.model_validate({})


class ResponseRequest(Body):
    """Options for a single model, such as `temperature`, `max_output_tokens` and `tools`, are ignored."""

    model: Name = Field(description="A team's name, from `GET /v1/models`.")
    input: Annotated[
        list[ResponseItem], BeforeValidator(_as_items, json_schema_input_type=str | list[ResponseItem])
    ] = Field(max_length=MAX_HISTORY, description="The last message is the question.")
    instructions: str = ""
    previous_response_id: Name | None = Field(None, description="This is the next question of its conversation.")
    stream: bool = False
    background: bool = Field(False, description="Answer at once. The run goes on if you leave.")
    text: ResponseText = ResponseText()
    tool_choice: str | dict[str, Any] = "auto"
    metadata: Metadata = {}

    async def as_chat(self, runs: RunService, caller: Caller) -> ChatRequest:
        """Raises `BadRequest`, or `NotFound` for a reference to an answer that is not the caller's."""
        items = [each for each in self.input if each.role or each.id.startswith("msg_")]
        if sum(not each.role for each in items) > _MAX_REFERENCES:
            raise BadRequest(f"input has at most {_MAX_REFERENCES} references. Use previous_response_id.")
        messages: list[dict[str, Any]] = [{"role": "system", "content": self.instructions}]
        for item in items:
            content = [part.as_chat() for part in item.content] if item.role else await _said(runs, caller, item.id)
            messages.append({"role": item.role or "assistant", "content": content})
        schema = self.text.format.schema_
        asked = self.model_dump(include={"model", "stream", "tool_choice"}) | {
            "messages": messages,
            "response_format": {"type": self.text.format.type, "json_schema": schema and {"schema": schema}},
        }
        return validated(ChatRequest, asked, lambda problem: BadRequest(problem.replace("`messages`", "`input`")))


async def _said(runs: RunService, caller: Caller, item_id: str) -> str:
    response = ResponseId.read(item_id)
    run = await runs.get(caller, response.run_id)
    return pending_as_question(question) if (question := response.question_in(run)) else run.final or ""
