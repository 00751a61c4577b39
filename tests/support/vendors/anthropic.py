"""Anthropic's Messages API."""

import json
import re

from anthropic.types import RawMessageStreamEvent
from pydantic import TypeAdapter

from tests.support.vendors.wire import (
    CACHE_READ,
    CACHE_WRITE,
    Wire,
    chat_call,
    check_tool,
    event,
    require,
    signature_of,
)

_EVENT = TypeAdapter(RawMessageStreamEvent)
_ERRORS = {401: "authentication_error", 429: "rate_limit_error", 503: "api_error", 529: "overloaded_error"}


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content):
    return "".join(block.get("text", "") for block in _blocks(content))


class Anthropic(Wire):
    index, is_in_text = -1, False

    def as_chat(self):
        body, open_calls = self.body, []
        require(self.path == "v1/messages" and self.headers.get("anthropic-version"), "anthropic-version is required")
        require(self.headers.get("x-api-key") or self.headers.get("authorization"), "A key is required")
        require(body.get("max_tokens"), "max_tokens is required")
        require(json.dumps(body).count('"cache_control"') <= 4, "A maximum of 4 blocks with cache_control is allowed")
        require(body["messages"][0]["role"] == body["messages"][-1]["role"] == "user", "Begin and end with the user")
        for tool in body.get("tools", ()):
            check_tool(tool["name"], tool["input_schema"])
        messages = [{"role": "system", "content": _text(body["system"])}] if body.get("system") else []
        for message in body["messages"]:
            blocks = _blocks(message["content"])
            require(blocks and all(each.get("text", "x").strip() for each in blocks), "text blocks must be non-empty")
            answered = [each.get("tool_use_id") for each in blocks[: len(open_calls)]]
            require(set(answered) == set(open_calls), "tool_use ids were found without tool_result blocks after them")
            results = [each for each in blocks if each["type"] == "tool_result"]
            require(len(results) == len(open_calls), "unexpected tool_use_id found in tool_result blocks")
            uses, thoughts = ([each for each in blocks if each["type"] == kind] for kind in ("tool_use", "thinking"))
            require(all(re.fullmatch(r"[\w-]+", each["id"]) for each in uses), "tool_use.id does not match its pattern")
            require(all(each["signature"] == signature_of(each["thinking"]) for each in thoughts), "Invalid signature")
            if any(each["id"].endswith("_thought") for each in uses):
                require(blocks[0]["type"] == "thinking", "Expected `thinking` before `tool_use`")
            open_calls = [each["id"] for each in uses]
            messages += ({"role": "tool", "content": _text(each["content"])} for each in results)
            if blocks[len(results) :]:
                calls = [chat_call(each["id"], each["name"], each["input"]) for each in uses]
                messages.append({"role": message["role"], "content": _text(blocks), "tool_calls": calls})
        return {"model": body["model"], "messages": messages}

    def error(self, status, message):
        return {"type": "error", "error": {"type": _ERRORS.get(status, "invalid_request_error"), "message": message}}

    def opening(self):
        self.suffix = ""
        cached = {"cache_read_input_tokens": CACHE_READ, "cache_creation_input_tokens": CACHE_WRITE}
        usage = {"input_tokens": 10 - CACHE_READ - CACHE_WRITE, "output_tokens": 1} | cached
        about = {"id": "msg_1", "type": "message", "role": "assistant", "model": self.body["model"]}
        yield self._event("message_start", message=about | {"content": [], "usage": usage})
        yield event({"type": "ping"}, "ping")

    def thinking(self, text):
        self.suffix = "_thought"
        yield from self._open(type="thinking", thinking="", signature="")
        yield self._delta(type="thinking_delta", thinking=text)
        yield self._delta(type="signature_delta", signature=signature_of(text))

    def text(self, text):
        yield from () if self.is_in_text else self._open(type="text", text="")
        yield self._delta(type="text_delta", text=text)

    def call(self, call_id, name, arguments):
        yield from self._open(type="tool_use", id=f"toolu_{call_id}{self.suffix}", name=name, input={})
        yield from (self._delta(type="input_json_delta", partial_json=part) for part in (arguments[:3], arguments[3:]))

    def closing(self):
        reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
        yield self._event("content_block_stop", index=self.index)
        yield self._event("message_delta", delta={"stop_reason": reasons[self.finish]}, usage={"output_tokens": 5})
        yield self._event("message_stop")

    def _open(self, **block):
        yield from [self._event("content_block_stop", index=self.index)] if self.index >= 0 else ()
        self.index, self.is_in_text = self.index + 1, block["type"] == "text"
        yield self._event("content_block_start", index=self.index, content_block=block)

    def _delta(self, **delta):
        return self._event("content_block_delta", index=self.index, delta=delta)

    def _event(self, kind, **fields):
        _EVENT.validate_python(data := {"type": kind, **fields})
        return event(data, kind)
