"""Our messages as pydantic-ai's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import messages as library

from muster.messages import Image, Message
from muster.models.config import ModelConfig
from muster.models.reply import state_for

_Part = library.TextPart | library.ThinkingPart | library.ToolCallPart
_PARTS = TypeAdapter(list[_Part])


def state_of(response: library.ModelResponse) -> dict[str, Any] | None:
    """Return a response's parts with their ids and signatures, less the text and the arguments that a message has."""
    parts = [part for part in response.parts if isinstance(part, _Part)]
    if not any(part.id or part.provider_details or isinstance(part, library.ThinkingPart) for part in parts):
        return None
    bare = [
        replace(part, content="", citations=None)
        if isinstance(part, library.TextPart)
        else replace(part, args=None)
        if isinstance(part, library.ToolCallPart)
        else part
        for part in parts
    ]
    about = {"provider_name": response.provider_name, "model_name": response.model_name}
    return about | {"parts": _PARTS.dump_python(bare, mode="json", exclude_none=True)}


def as_library_messages(config: ModelConfig, messages: Sequence[Message]) -> list[library.ModelMessage]:
    converted: list[library.ModelMessage] = []
    tool_names: dict[str, str] = {}
    for message in messages:
        if message.role == "assistant":
            tool_names = {call.id: call.name for call in message.tool_calls}
            converted.append(_response(config, message))
        elif converted and isinstance(last := converted[-1], library.ModelRequest):
            last.parts = [*last.parts, _request_part(message, tool_names)]
        else:
            converted.append(library.ModelRequest([_request_part(message, tool_names)]))
    return converted


def _request_part(message: Message, tool_names: dict[str, str]) -> library.ModelRequestPart:
    if result := message.result:
        return library.ToolReturnPart(tool_names.get(result.call_id, result.tool), message.text, result.call_id)
    if message.role not in ("user", "tool"):
        return library.SystemPromptPart(message.text)
    images = list(map(_image, message.images))
    return library.UserPromptPart([*filter(None, [message.text]), *images] if images else message.text)


def _image(image: Image) -> library.UserContent:
    is_inline = image.url.startswith("data:")
    return library.BinaryContent.from_data_uri(image.url) if is_inline else library.ImageUrl(image.url)


def _response(config: ModelConfig, message: Message) -> library.ModelResponse:
    """Thinking goes back only to the server that wrote it, and as that server wrote it."""
    state = state_for(config, message)
    try:
        data = state.data if state else {}
        stored, about = (
            _PARTS.validate_python(data["parts"]),
            {key: data[key] for key in ("provider_name", "model_name")},
        )
    except (ValidationError, KeyError, TypeError):  # It has none, or a client has written the thread.
        stored, about = [], {}
    return library.ModelResponse(list(_filled(stored, message)), **about)


def _filled(stored: Sequence[_Part], message: Message) -> Iterator[_Part]:
    text, calls = message.text, list(message.tool_calls)
    for part in (*stored, library.TextPart("")):
        if isinstance(part, library.ThinkingPart):
            yield part
        elif isinstance(part, library.ToolCallPart):
            if calls:
                call = calls.pop(0)
                yield replace(part, tool_name=call.name, args=call.arguments, tool_call_id=call.id)
        elif text:
            yield replace(part, content=text)
            text = ""
    yield from (library.ToolCallPart(call.name, call.arguments, call.id) for call in calls)
