"""What the vendors' mocks share."""

import json
import re
from dataclasses import replace

from tests.support.scripted_model import DONE

CACHE_READ, CACHE_WRITE = 4, 2
"""Of the 10 tokens of each prompt."""


class Refused(Exception):
    """The request breaks one of the vendor's rules."""


def require(holds, rule):
    if not holds:
        raise Refused(rule)


def check_tool(name, schema):
    require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), f"Invalid tool name {name!r}.")
    require(
        schema.get("type") == "object" and "properties" in schema, "Invalid schema: object schema missing properties."
    )


def signature_of(thinking):
    return f"signed{len(thinking):06}"


def event(data, name=None):
    return (f"event: {name}\n" * bool(name) + f"data: {json.dumps(data)}\n\n").encode()


def chat_call(call_id, name, arguments):
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


class Wire:
    """One request and its reply. A subclass reads the one as a chat completion's, and writes the other."""

    content_type = "text/event-stream"

    def __init__(self, request, body):
        self.headers, self.query, self.path, self.body = (
            request.headers,
            request.query,
            request.match_info["path"],
            body,
        )
        self.finish = None

    def error(self, status, message):
        return {"error": {"message": message, "type": "invalid_request_error", "code": None}}

    def translated(self, reply):
        if reply.status != 200:
            message = json.loads(reply.steps[0])["error"]["message"]
            return replace(reply, steps=[json.dumps(self.error(reply.status, message)).encode()])
        steps = list(self.opening())
        for step in reply.steps:
            steps += self.closing() if step is DONE else self._of_chunk(step) if isinstance(step, dict) else [step]
        return replace(reply, steps=steps, headers={"content-type": self.content_type})

    def _of_chunk(self, chunk):
        for choice in chunk["choices"]:
            delta, self.finish = choice["delta"], choice["finish_reason"]
            yield from self.thinking(delta["reasoning"]) if delta.get("reasoning") else ()
            yield from self.text(delta["content"]) if delta.get("content") else ()
            for call in delta.get("tool_calls", ()):
                yield from self.call(call["id"], call["function"]["name"], call["function"]["arguments"])

    def opening(self):
        return ()
