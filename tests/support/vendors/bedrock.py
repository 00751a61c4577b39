"""Amazon Bedrock's `ConverseStream`, whose events are binary."""

import json
import struct
from functools import cache
from zlib import crc32

from botocore.session import get_session
from botocore.validate import validate_parameters

from tests.support.vendors.wire import (
    CACHE_READ,
    CACHE_WRITE,
    Wire,
    chat_call,
    check_tool,
    require,
    signature_of,
)


@cache
def _event_shape():
    return get_session().get_service_model("bedrock-runtime").shape_for("ConverseStreamOutput")


def _of(blocks, kind):
    return [block[kind] for block in blocks if kind in block]


class Bedrock(Wire):
    content_type = "application/vnd.amazon.eventstream"
    index, is_in_text = -1, False

    def as_chat(self):
        body, open_calls = self.body, []
        require(self.path.endswith("/converse-stream") and self.headers.get("authorization"), "Wrong route or no key")
        for tool in _of(body.get("toolConfig", {}).get("tools", ()), "toolSpec"):
            check_tool(tool["name"], tool["inputSchema"]["json"])
        messages = [{"role": "system", "content": text} for text in _of(body.get("system", ()), "text")]
        for number, message in enumerate(body["messages"]):
            blocks = message["content"]
            require(message["role"] == ("user", "assistant")[number % 2], "A conversation must alternate its roles.")
            results, uses = _of(blocks, "toolResult"), _of(blocks, "toolUse")
            require([each["toolUseId"] for each in results] == open_calls, "Expected toolResult blocks for each id.")
            require("toolConfig" in body or not uses, "The toolConfig field must be defined with toolUse blocks.")
            for thought in _of(_of(blocks, "reasoningContent"), "reasoningText"):
                require(thought["signature"] == signature_of(thought["text"]), "Invalid signature")
            open_calls = [each["toolUseId"] for each in uses]
            messages += ({"role": "tool", "content": "".join(_of(each["content"], "text"))} for each in results)
            if (texts := _of(blocks, "text")) or uses:
                calls = [chat_call(each["toolUseId"], each["name"], each["input"]) for each in uses]
                messages.append({"role": message["role"], "content": "".join(texts), "tool_calls": calls})
        return {"model": self.path.split("/")[1], "messages": messages}

    def error(self, status, message):
        return {"message": message}

    def opening(self):
        yield self._event("messageStart", role="assistant")

    def thinking(self, text):
        yield from self._open(is_text=False)
        yield from (self._delta(reasoningContent=each) for each in ({"text": text}, {"signature": signature_of(text)}))

    def text(self, text):
        yield from () if self.is_in_text else self._open(is_text=True)
        yield self._delta(text=text)

    def call(self, call_id, name, arguments):
        yield from self._open(is_text=False)
        start = {"toolUse": {"toolUseId": call_id, "name": name}}
        yield self._event("contentBlockStart", contentBlockIndex=self.index, start=start)
        yield self._delta(toolUse={"input": arguments})

    def closing(self):
        reasons = {"tool_calls": "tool_use", "length": "max_tokens", "content_filter": "content_filtered"}
        usage = {"inputTokens": 10 - CACHE_READ - CACHE_WRITE, "outputTokens": 5, "totalTokens": 15}
        usage |= {"cacheReadInputTokens": CACHE_READ, "cacheWriteInputTokens": CACHE_WRITE}
        yield from self._open(is_text=False)
        yield self._event("messageStop", stopReason=reasons.get(self.finish, "end_turn"))
        yield self._event("metadata", usage=usage, metrics={"latencyMs": 1})

    def _open(self, *, is_text):
        yield from [self._event("contentBlockStop", contentBlockIndex=self.index)] if self.index >= 0 else ()
        self.index, self.is_in_text = self.index + 1, is_text

    def _delta(self, **delta):
        return self._event("contentBlockDelta", contentBlockIndex=self.index, delta=delta)

    def _event(self, kind, **fields):
        validate_parameters({kind: fields}, _event_shape())
        named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
            for name, value in named.items()
        )
        payload = json.dumps(fields).encode()
        lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message = lengths + struct.pack(">I", crc32(lengths)) + headers + payload
        return message + struct.pack(">I", crc32(message))
