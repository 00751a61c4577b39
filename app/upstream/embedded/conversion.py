"""Between a thread's messages and a model's."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import orjson

from app.upstream.messages import Kind, ThreadMessage, kind_of, text_of
from muster.models.messages import Keep, Message, Reply, ToolCall
from muster.plain_json import read_models_json

_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "human": "user",
    "ai": "assistant",
    "tool": "tool",
}
_REPORTS = (Kind.RESULT, Kind.FAILURE)
_OVERHEARD = (Kind.REQUEST, Kind.DISPATCH, Kind.BRIEFING, *_REPORTS)


def for_model(history: Sequence[ThreadMessage], new: Sequence[ThreadMessage], *, leading: bool) -> list[Message]:
    """The thread, each message marked with how it should fare when the window is full."""
    thread = [*history, *new]
    briefing = max((at for at, message in enumerate(thread) if kind_of(message) == Kind.BRIEFING), default=None)
    question = _question_at(thread) if leading else len(thread)

    def keep(at: int, message: ThreadMessage) -> Keep:
        if at == briefing or at >= len(history):
            return Keep.ALWAYS
        if at == question or (at > question and kind_of(message) in _REPORTS):
            return Keep.IN_PART
        return Keep.LEAST if kind_of(message) in _OVERHEARD else Keep.WHILE_ROOM

    return [_message(message, keep(at, message)) for at, message in enumerate(thread)]


def _question_at(thread: Sequence[ThreadMessage]) -> int:
    """Where the leader's present job began, or -1. What is typed straight after results only asks it to go on."""
    for at in reversed(range(len(thread))):
        is_typed = thread[at]["type"] == "human" and kind_of(thread[at]) is None
        if is_typed and not (at and kind_of(thread[at - 1]) in (Kind.REMINDER, *_REPORTS)):
            return at
    return -1


def _message(stored: ThreadMessage, keep: Keep) -> Message:
    if stored["type"] != "ai":
        return Message(_ROLES[stored["type"]], text_of(stored), tool_call_id=stored.get("tool_call_id"), keep=keep)
    extras = stored.get("additional_kwargs", {})
    calls = (*stored.get("tool_calls", ()), *stored.get("invalid_tool_calls", ()))
    reasoning = str(extras.get("reasoning_content") or "")
    return Message("assistant", text_of(stored), tuple(map(_call, calls)), reasoning=reasoning, keep=keep)


def _call(stored: dict[str, Any]) -> ToolCall:
    arguments = stored["args"] if isinstance(stored["args"], str) else orjson.dumps(stored["args"]).decode()
    return ToolCall(stored["id"], stored["name"], arguments, stored.get("extra_content"))


def for_thread(message: Message, reply: Reply | None, message_id: str) -> ThreadMessage:
    if message.role == "tool":
        of_call = {"tool_call_id": message.tool_call_id, "name": message.tool}
        status = "error" if message.failed else "success"
        return {"type": "tool", "content": message.content, "id": message_id, **of_call, "status": status}
    calls = [_stored_call(call) for call in message.tool_calls]
    stored: ThreadMessage = {
        "type": "ai",
        "content": message.content,
        "id": message_id,
        "additional_kwargs": {"reasoning_content": message.reasoning} if message.reasoning else {},
        "tool_calls": [call for call in calls if isinstance(call["args"], dict)],
    }
    if unreadable := [call for call in calls if isinstance(call["args"], str)]:
        stored["invalid_tool_calls"] = unreadable
    if reply:
        usage = reply.usage
        finish = "length" if reply.truncated else "tool_calls" if calls else "stop"
        stored["response_metadata"] = {"finish_reason": finish} | ({"usage_estimated": True} if usage.estimated else {})
        stored["usage_metadata"] = {
            "input_tokens": usage.prompt_tokens,
            "output_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
        } | ({"input_token_details": {"cache_read": usage.cached_tokens}} if usage.cached_tokens else {})
    return stored


def _stored_call(call: ToolCall) -> dict[str, Any]:
    """`args` is an object where the model wrote one, and otherwise the text that it wrote."""
    stored: dict[str, Any] = {"name": call.name, "args": call.arguments, "id": call.id}
    with suppress(ValueError):
        if isinstance(arguments := read_models_json(call.arguments or "{}"), dict):
            stored["args"] = arguments
    return stored | {"extra_content": call.extra_content} if call.extra_content else stored
