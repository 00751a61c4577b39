"""OpenAI's Responses API, which Azure serves too."""

from itertools import count

from openai.types.responses import ResponseStreamEvent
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

_EVENT = TypeAdapter(ResponseStreamEvent)
_ITEM_IDS = count()


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class Responses(Wire):
    def as_chat(self):
        body, open_calls, thoughts = self.body, set(), set()
        require(self.path.endswith("v1/responses") and self.headers.get("authorization"), "Wrong route or no key")
        require(not body.keys() & {"messages", "max_tokens", "temperature"}, "Unsupported parameter for this model")
        for tool in body.get("tools", ()):
            check_tool(tool["name"], tool["parameters"])
        messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        for item in body["input"]:
            if (kind := item.get("type", "message")) == "reasoning":
                is_whole = item.get("encrypted_content") == signature_of(item["id"])
                require(is_whole or body.get("store", True), "Items are not persisted when `store` is set to false")
                thoughts.add(item["id"])
            elif kind == "function_call":
                needed = item["call_id"].partition("_after_")[2]
                require(not needed or needed in thoughts, "Item was provided without its required 'reasoning' item")
                open_calls.add(item["call_id"])
                call = chat_call(item["call_id"], item["name"], item["arguments"])
                messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            elif kind == "function_call_output":
                require(item["call_id"] in open_calls, "No tool call found for function call output")
                open_calls.remove(item["call_id"])
                messages.append({"role": "tool", "content": _text(item["output"])})
            else:
                messages.append(
                    {"role": item["role"].replace("developer", "system"), "content": _text(item["content"])}
                )
        require(not open_calls, "No tool output found for function call")
        return {"model": body["model"], "messages": messages}

    def opening(self):
        self.items, self.numbers, self.suffix = [], count(), ""
        yield self._event("created", response=self._response("in_progress"))

    def thinking(self, text):
        item_id = f"rs_{next(_ITEM_IDS)}"
        self.suffix = f"_after_{item_id}"
        yield from self._add({"type": "reasoning", "id": item_id, "summary": []})
        part = {"type": "summary_text", "text": ""}
        yield self._event("reasoning_summary_part.added", **self._place(), summary_index=0, part=part)
        yield self._event("reasoning_summary_text.delta", **self._place(), summary_index=0, delta=text)
        self.items[-1]["summary"] = [part | {"text": text}]
        if "reasoning.encrypted_content" in self.body.get("include", ()):
            self.items[-1]["encrypted_content"] = signature_of(item_id)

    def text(self, text):
        if not (self.items and self.items[-1]["type"] == "message"):
            about = {"id": f"msg_{next(_ITEM_IDS)}", "role": "assistant", "status": "completed"}
            yield from self._add({"type": "message", "content": []} | about)
            self.items[-1]["content"] = [part := {"type": "output_text", "text": "", "annotations": []}]
            yield self._event("content_part.added", **self._place(), content_index=0, part=part)
        self.items[-1]["content"][0]["text"] += text
        yield self._event("output_text.delta", **self._place(), content_index=0, delta=text, logprobs=[])

    def call(self, call_id, name, arguments):
        ids = {"id": f"fc_{next(_ITEM_IDS)}", "call_id": f"{call_id}{self.suffix}"}
        yield from self._add({"type": "function_call", "name": name, "arguments": ""} | ids)
        self.items[-1]["arguments"] = arguments
        yield self._event("function_call_arguments.delta", **self._place(), delta=arguments)

    def closing(self):
        cached = {"cached_tokens": CACHE_READ, "cache_write_tokens": CACHE_WRITE}
        usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15, "input_tokens_details": cached}
        reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(self.finish)
        status = "incomplete" if reason else "completed"
        ended = {"usage": usage | {"output_tokens_details": {"reasoning_tokens": 2}}}
        yield from self._end_item()
        yield self._event(
            status, response=self._response(status) | ended | {"incomplete_details": reason and {"reason": reason}}
        )

    def _add(self, item):
        yield from self._end_item()
        self.items.append(item)
        yield self._event("output_item.added", output_index=len(self.items) - 1, item=item)

    def _end_item(self):
        if self.items:
            yield self._event("output_item.done", output_index=len(self.items) - 1, item=self.items[-1])

    def _place(self):
        return {"item_id": self.items[-1]["id"], "output_index": len(self.items) - 1}

    def _response(self, status):
        about = {"id": "resp_1", "object": "response", "created_at": 1, "model": self.body["model"], "status": status}
        return about | {"output": self.items, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}

    def _event(self, kind, **fields):
        _EVENT.validate_python(data := {"type": f"response.{kind}", "sequence_number": next(self.numbers), **fields})
        return event(data, data["type"])
