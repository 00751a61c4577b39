"""The body of a chat-completions request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from muster.models.messages import Message, Tool, ToolCall
from muster.models.model import Model
from muster.models.providers import adapt


@dataclass(frozen=True, slots=True)
class Request:
    model: Model
    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    stream: bool = True
    """Only a request that is not streamed sends messages as they were given: the others' have been reshaped."""
    response_format: Mapping[str, Any] | None = None

    def body(self) -> dict[str, Any]:
        """An option is sent only when set: some models refuse even its default value."""
        model = self.model
        body: dict[str, Any] = {
            "model": model.model or model.name,
            "messages": [self._message(message) for message in self.messages],
            "response_format": self.response_format,
        }
        if self.stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        if self.tools:
            # No `tool_choice`: a model that thinks refuses a forced one.
            body["tools"] = [_tool(tool) for tool in self.tools]
        if model.temperature is not None:
            body["temperature"] = model.temperature
        if model.max_tokens is not None:
            body["max_tokens"] = model.max_tokens
        adapt(body, model.provider, model.url)
        return {key: value for key, value in (body | model.extra_body).items() if value is not None}

    def _message(self, message: Message) -> dict[str, Any]:
        if message.given and not self.stream:
            return dict(message.given)
        wire: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.tool_calls:
            wire["tool_calls"] = [_tool_call(call) for call in message.tool_calls]
        if message.tool_call_id:
            wire["tool_call_id"] = message.tool_call_id
        if message.reasoning and self.tools:
            # DeepSeek refuses a request with tools that leaves its earlier thinking out.
            wire["reasoning_content"] = message.reasoning
        return wire


def _tool(tool: Tool) -> dict[str, Any]:
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
    }


def _tool_call(call: ToolCall) -> dict[str, Any]:
    wire = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return wire | {"extra_content": call.extra_content} if call.extra_content else wire
