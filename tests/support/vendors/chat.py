"""Chat completions, as the strict servers take them."""

import json
import re

from openai.types.chat import ChatCompletionChunk

from tests.support.scripted_model import DONE
from tests.support.vendors.wire import (
    CACHE_READ,
    Wire,
    chat_call,
    check_tool,
    event,
    require,
    signature_of,
)


class StrictChat(Wire):
    """OpenAI's own rules."""

    route = "chat/completions"
    thinking_field = "reasoning_content"
    calls = 0

    def as_chat(self):
        open_calls = set()
        require(re.fullmatch(self.route, self.path), f"There is no route {self.path}.")
        for tool in self.body.get("tools", ()):
            check_tool(tool["function"]["name"], tool["function"]["parameters"])
        for message in self.body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in open_calls, "A tool message must answer a preceding tool call.")
                open_calls.remove(message["tool_call_id"])
                continue
            require(not open_calls, "A message with tool_calls must be followed by a tool message for each.")
            for call in message.get("tool_calls") or ():
                check_tool(call["function"]["name"], {"type": "object", "properties": {}})
                require(call["id"] not in open_calls, "Two tool calls have one id.")
                open_calls.add(call["id"])
            if message["role"] == "assistant":
                self.check_own(message)
        return self.body | {
            "messages": [each | {"content": _text(each.get("content"))} for each in self.body["messages"]]
        }

    def check_own(self, message):
        foreign = message.keys() & {"reasoning", "reasoning_content", "reasoning_details"} - {self.thinking_field}
        require(not foreign, f"For 'role:assistant', property {foreign} is unsupported.")

    def thinking(self, text):
        yield self._delta(**{self.thinking_field: text})

    def text(self, text):
        yield self._delta(content=text)

    def call(self, call_id, name, arguments):
        self.calls += 1
        yield self._delta(tool_calls=[chat_call(f"call{self.calls:05}", name, arguments) | {"index": self.calls - 1}])

    def closing(self):
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        usage["prompt_tokens_details"] = {"cached_tokens": CACHE_READ}
        yield self._event([{"index": 0, "delta": {}, "finish_reason": self.finish}], usage=usage)
        yield DONE

    def _delta(self, **delta):
        return self._event([{"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": None}])

    def _event(self, choices, **more):
        data = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": self.body["model"]}
        self.validate(data := data | {"choices": choices} | more)
        return event(data)

    def validate(self, chunk):
        ChatCompletionChunk.model_validate(chunk)


def _text(content):
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""


class Azure(StrictChat):
    route = r"openai/(v1|deployments/[^/]+)/chat/completions"

    def as_chat(self):
        if "deployments" in self.path:
            require(
                self.query.get("api-version") and self.headers.get("api-key"), "api-version and api-key are required."
            )
        return super().as_chat()

    def opening(self):
        """The content filter's verdict on the prompt comes first, with no choice."""
        yield self._event([], prompt_filter_results=[{"prompt_index": 0, "content_filter_results": {}}])


class Groq(StrictChat):
    route = "(openai/v1/)?chat/completions"
    thinking_field = "reasoning"

    def _event(self, choices, **more):
        return super()._event(choices, **more | ({"x_groq": {"id": "r1", "usage": more["usage"]}} if more else {}))

    def validate(self, chunk):
        from groq.types.chat import ChatCompletionChunk as GroqChunk

        GroqChunk.model_validate(chunk)


class OpenRouter(StrictChat):
    has_thought = False

    def check_own(self, message):
        if any(call["id"].endswith("-thought") for call in message.get("tool_calls") or ()):
            [detail] = message.get("reasoning_details") or [{}]
            require(detail.get("signature") == signature_of(detail.get("text", "")), "Invalid signature in thinking.")

    def thinking(self, text):
        self.has_thought, detail = True, {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        for half in (text[:2], text[2:]):
            yield self._delta(reasoning=half, reasoning_details=[detail | {"text": half}])
        yield self._delta(reasoning_details=[detail | {"text": "", "signature": signature_of(text)}])

    def call(self, call_id, name, arguments):
        self.calls += 1
        call = chat_call(call_id + "-thought" * self.has_thought, name, arguments)
        yield self._delta(tool_calls=[call | {"index": self.calls - 1}])

    def _event(self, choices, **more):
        return super()._event(choices, provider="Anthropic", **more)


class Mistral(StrictChat):
    route = "(v1/)?chat/completions"
    thinking_field = None

    def as_chat(self):
        roles = " ".join(message["role"] for message in self.body["messages"])
        require("tool user" not in roles, "Unexpected role 'user' after role 'tool'")
        require(not roles.endswith("assistant"), "Expected last role User or Tool")
        return super().as_chat()

    def check_own(self, message):
        super().check_own(message)
        ids = [call["id"] for call in message.get("tool_calls") or ()]
        require(all(re.fullmatch("[a-zA-Z0-9]{9}", each) for each in ids), "Tool call ids must be 9 letters and digits")

    def thinking(self, text):
        yield self._delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": text}]}])

    def error(self, status, message):
        return {"object": "error", "message": message, "type": "invalid_request_message_order", "code": "3230"}

    def validate(self, chunk):
        from mistralai.client.models import CompletionChunk

        CompletionChunk.model_validate_json(json.dumps(chunk))
