"""The body of a chat-completions request."""

import re
from collections.abc import Mapping
from typing import Any

from muster.messages import Message, Text, Tool, ToolCallPart
from muster.models.config import ModelConfig
from muster.models.model import Request
from muster.models.reply import state_for

_OPENAI_REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")


def request_body(config: ModelConfig, request: Request) -> dict[str, Any]:
    """An option is sent only when set: some models refuse even its default value."""
    name = config.served_name
    body: dict[str, Any] = {
        "model": name,
        "messages": [_message(config, message, request) for message in request.messages],
        "response_format": request.response_format,
        "temperature": config.temperature,
        "max_tokens": config.max_tokens,
    }
    if request.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if request.tools:
        # No `tool_choice`: a model that thinks refuses a forced one.
        body["tools"] = [_tool(tool) for tool in request.tools]
    if name == "deepseek-flash" and (config.model or config.name) == "deepseek-chat":
        body["thinking"] = {"type": "disabled"}  # The retired model did not think, and its successor would.
    if config.thinking is not None:
        body |= _thinking(config)
    if _OPENAI_REASONING_MODEL.match(name) and (config.provider == "openai" or config.is_at("openai")):
        # These refuse both fields. Other servers silently ignore `max_completion_tokens`, so only these get it.
        body |= {"temperature": None, "max_tokens": None, "max_completion_tokens": config.max_tokens}
    return {key: value for key, value in (body | config.extra_body).items() if value is not None}


def schema_format(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `response_format` that asks for JSON of that schema."""
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": _is_closed(schema)}}


def _is_closed(part: Any) -> bool:
    """OpenAI enforces a schema only where each of its objects requires all its properties, and allows no others."""
    if isinstance(part, list):
        return all(map(_is_closed, part))
    if not isinstance(part, Mapping):
        return True
    if part.get("type") == "object" and not (
        part.get("additionalProperties") is False
        and sorted(map(str, part.get("required", ()))) == sorted(part.get("properties", ()))
    ):
        return False
    return all(map(_is_closed, part.values()))


def _thinking(config: ModelConfig) -> dict[str, Any]:
    if config.provider in ("deepseek", "glm"):
        return {"thinking": {"type": "enabled" if config.thinking else "disabled"}}
    return {"reasoning_effort": "medium" if config.thinking is True else config.thinking or "none"}


def _message(config: ModelConfig, message: Message, request: Request) -> dict[str, Any]:
    if message.given and not request.stream:
        return dict(message.given)
    wire: dict[str, Any] = {"role": message.role, "content": message.text}
    if len(message.parts) == 1 and type(message.parts[0]) is Text:
        return wire
    if images := message.images:
        shown = [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
        wire["content"] = [*([{"type": "text", "text": message.text}] if message.text else []), *shown]
    if calls := message.tool_calls:
        wire["tool_calls"] = [_tool_call(call) for call in calls]
    if message.role == "tool" and (result := message.result):
        wire["tool_call_id"] = result.call_id
    return wire | _earlier_thinking(config, message) if request.tools and message.role == "assistant" else wire


def _earlier_thinking(config: ModelConfig, message: Message) -> dict[str, Any]:
    """With tools, a server refuses a request that leaves out its earlier thinking, or has it in another's form."""
    thinking, state = message.thinking, state_for(config, message)
    if not state:
        # Release 0.1.0 kept no state. DeepSeek wants this field also where another model has made the calls.
        is_wanted = (thinking and not message.provider_state) or (message.tool_calls and config.is_at("deepseek"))
        return {"reasoning_content": thinking} if is_wanted else {}
    match state.data:
        case {"field": "reasoning_details", "details": details}:
            return {"reasoning_details": details}
        case {"field": "reasoning" | "reasoning_content" as field}:
            return {field: thinking}
        case {"field": "content"}:
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}
            return {"content": [thought, *([{"type": "text", "text": message.text}] if message.text else [])]}
        case {"field": "<think>"} if message.tool_calls:
            return {"content": f"<think>\n{thinking}\n</think>\n\n{message.text}"}
    return {}


def _tool(tool: Tool) -> dict[str, Any]:
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
    }


def _tool_call(call: ToolCallPart) -> dict[str, Any]:
    wire = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return wire | {"extra_content": call.extra_content} if call.extra_content else wire
