"""The body of a chat-completions request."""

import re
from typing import Any

from muster.messages import Message, Tool, ToolCall
from muster.models.config import PROVIDERS, ModelConfig
from muster.models.model import Request

_OPENAI_REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")


def request_body(config: ModelConfig, request: Request) -> dict[str, Any]:
    """An option is sent only when set: some models refuse even its default value."""
    body: dict[str, Any] = {
        "model": config.model or config.name,
        "messages": [_message(message, request) for message in request.messages],
        "response_format": request.response_format,
    }
    if request.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if request.tools:
        # No `tool_choice`: a model that thinks refuses a forced one.
        body["tools"] = [_tool(tool) for tool in request.tools]
    if config.temperature is not None:
        body["temperature"] = config.temperature
    if config.max_tokens is not None:
        body["max_tokens"] = config.max_tokens
    adapt(body, config.provider, config.url)
    return {key: value for key, value in (body | config.extra_body).items() if value is not None}


def adapt(body: dict[str, Any], provider: str | None, base_url: str) -> None:
    """Rewrite a request's body, in place, into what its provider accepts."""
    if body["model"] == "deepseek-chat" and base_url.removesuffix("/v1") == PROVIDERS["deepseek"].base_url:
        # DeepSeek retired this name. Its successor thinks unless told not to.
        body["model"] = "deepseek-flash"
        body["thinking"] = {"type": "disabled"}

    is_openai = provider == "openai" or base_url == PROVIDERS["openai"].base_url
    if is_openai and _OPENAI_REASONING_MODEL.match(body["model"]):
        # These refuse both fields. Other servers silently ignore `max_completion_tokens`, so only these get it.
        body.pop("temperature", None)
        if "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")


def _message(message: Message, request: Request) -> dict[str, Any]:
    if message.given and not request.stream:
        return dict(message.given)
    wire: dict[str, Any] = {"role": message.role, "content": message.text}
    if calls := message.tool_calls:
        wire["tool_calls"] = [_tool_call(call) for call in calls]
    if message.role == "tool" and (result := message.result):
        wire["tool_call_id"] = result.call_id
    if request.tools and (thinking := message.thinking):
        # DeepSeek refuses a request with tools that leaves its earlier thinking out.
        wire["reasoning_content"] = thinking
    return wire


def _tool(tool: Tool) -> dict[str, Any]:
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
    }


def _tool_call(call: ToolCall) -> dict[str, Any]:
    wire = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return wire | {"extra_content": call.extra_content} if call.extra_content else wire
