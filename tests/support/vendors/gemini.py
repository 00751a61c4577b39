"""Gemini's `streamGenerateContent`."""

import base64
import json
import re

from google.genai import types

from tests.support.vendors.wire import (
    CACHE_READ,
    Wire,
    chat_call,
    check_tool,
    event,
    require,
)

_STATUSES = {401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
_SIGNATURE = b"signed call"
_UNSIGNED = b"skip_thought_signature_validator"
"""What Google's documentation gives for a call that another model has made."""


def _content(wire):
    return types.Content.model_validate_json(json.dumps(wire))


class Gemini(Wire):
    signature = base64.b64encode(_SIGNATURE).decode()

    def as_chat(self):
        route = re.fullmatch(r"v1beta/models/(.+):streamGenerateContent", self.path)
        require(
            route and self.query.get("alt") == "sse" and self.headers.get("x-goog-api-key"), "Wrong route or no key"
        )
        for tool in map(types.Tool.model_validate, self.body.get("tools", ())):
            for declared in tool.function_declarations:
                check_tool(declared.name, declared.parameters_json_schema)
        system = _content(self.body.get("systemInstruction", {})).parts or ()
        messages = [{"role": "system", "content": part.text} for part in system]
        open_calls, last_role = [], None
        for content in map(_content, self.body["contents"]):
            require(content.parts and content.role in ("user", "model"), "contents.parts must not be empty")
            results = [part.function_response for part in content.parts if part.function_response]
            require([each.name for each in results] == open_calls, "Function responses must match the function calls")
            if called := [part for part in content.parts if part.function_call]:
                require(last_role == "user", "A function call turn comes after a user or a function response turn")
                is_ours = (called[0].function_call.id or "").startswith("gemini")
                expected = (_SIGNATURE,) if is_ours else (_UNSIGNED, base64.urlsafe_b64decode(_UNSIGNED))
                require(called[0].thought_signature in expected, "Function call is missing a thought_signature")
            open_calls, last_role = [part.function_call.name for part in called], content.role
            messages += ({"role": "tool", "content": str(*each.response.values())} for each in results)
            if content.parts[len(results) :]:
                text = "".join(part.text or "" for part in content.parts if not part.thought)
                calls = [chat_call("", part.function_call.name, part.function_call.args) for part in called]
                role = "assistant" if content.role == "model" else "user"
                messages.append({"role": role, "content": text, "tool_calls": calls})
        return {"model": route[1], "messages": messages}

    def error(self, status, message):
        return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INVALID_ARGUMENT")}}

    def thinking(self, text):
        yield self._event({"text": text, "thought": True})

    def text(self, text):
        yield self._event({"text": text})

    def call(self, call_id, name, arguments):
        """Of calls side by side, only the first is signed."""
        call = {"functionCall": {"id": f"gemini-{call_id}", "name": name, "args": json.loads(arguments)}}
        signed, self.signature = {"thoughtSignature": self.signature} if self.signature else {}, None
        yield self._event(call | signed)

    def closing(self):
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 3, "thoughtsTokenCount": 2, "totalTokenCount": 15}
        finish = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(self.finish, "STOP")
        yield self._event({"text": ""}, usage | {"cachedContentTokenCount": CACHE_READ}, finishReason=finish)

    def _event(self, part, usage=None, **more):
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0} | more
        data = {"candidates": [candidate], "modelVersion": "gemini-3.8-flash", "responseId": "r1"}
        data |= {"usageMetadata": usage} if usage else {}
        types.GenerateContentResponse.model_validate_json(json.dumps(data))
        return event(data)
