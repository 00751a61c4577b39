"""Converts messages between the form that threads store, which is LangChain's on every upstream, and `Message`."""

from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from typing import Any, Literal

import orjson

from muster.messages import Message, Part, ProviderState, Reply, Thinking, ToolCallPart, ToolResult, TrimPriority
from muster.run.events import MessageAdded, TextChunk

ThreadMessage = dict[str, Any]
"""`{type, content, id}` and more. `type` is `human`, `ai`, `system` or `tool`."""

_TYPES_OF_ROLES = {"user": "human", "assistant": "ai", "developer": "system", "AIMessageChunk": "ai"}


class MessageKind(StrEnum):
    """Why Muster added a message to a thread. A message that a person typed has no kind."""

    BRIEFING = "briefing"
    REQUEST = "request"
    DISPATCH = "dispatch"
    RESULT = "result"
    FAILURE = "failure"
    REMINDER = "reminder"
    CORRECTION = "correction"
    STEERING = "steering"
    FILE = "file"


def user_message(message_id: str, text: str) -> ThreadMessage:
    return {"type": "human", "content": text, "id": message_id, "additional_kwargs": {}}


def notice_message(message_id: str, text: str, kind: MessageKind, sender: str) -> ThreadMessage:
    """Build a user-role message that Muster adds to a thread, marked with its kind and sender."""
    marks: dict[str, Any] = {"kind": kind.value, "sender": sender}
    if kind in (MessageKind.REMINDER, MessageKind.CORRECTION):
        marks["hide_from_ui"] = True
    return user_message(message_id, text) | {"additional_kwargs": marks}


def kind_of(message: ThreadMessage) -> Any:
    return marks.get("kind") if (marks := message.get("additional_kwargs")) else None


def text_of(message: ThreadMessage) -> str:
    """Return a message's text. Its content may be a string or a list of parts."""
    content = message["content"]
    if isinstance(content, str):
        return content
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "".join(text for text in texts if isinstance(text, str))


def calls_of(message: ThreadMessage) -> list[dict[str, Any]]:
    """Return a message's tool calls, including those whose arguments cannot be parsed."""
    return [*(message.get("tool_calls") or ()), *(message.get("invalid_tool_calls") or ())]


def as_type(role: Any) -> Any:
    """Translate an OpenAI role into LangChain's message type. Any other value is returned unchanged."""
    return _TYPES_OF_ROLES.get(role, role) if isinstance(role, str) else role


def normalize_message(message: Any, place: int) -> ThreadMessage:
    """Convert whatever a graph put into `messages`, such as OpenAI's form, a pair or bare text, to a thread message."""
    if not isinstance(message, dict):
        role, content = message if isinstance(message, list) and len(message) == 2 else ("human", message)
        message = {"type": role, "content": content}
    return {
        **message,
        "type": as_type(message.get("type") or message.get("role")),
        "content": content if isinstance(content := message.get("content") or "", str | list) else str(content),
        "id": str(message.get("id") or f"message-{place}"),
    }


_ROLES: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "human": "user",
    "ai": "assistant",
    "tool": "tool",
}
_REPORT_KINDS = (MessageKind.RESULT, MessageKind.FAILURE)
_BACKGROUND_KINDS = (MessageKind.REQUEST, MessageKind.DISPATCH, MessageKind.BRIEFING, *_REPORT_KINDS)


def for_model(history: Sequence[ThreadMessage], new: Sequence[ThreadMessage], *, leading: bool) -> list[Message]:
    """Return the whole thread as model messages, each with its priority for trimming."""
    thread = [*history, *new]
    briefing = max((at for at, message in enumerate(thread) if kind_of(message) == MessageKind.BRIEFING), default=None)
    question = _question_at(thread) if leading else len(thread)

    def keep(at: int, message: ThreadMessage) -> TrimPriority:
        if at == briefing or at >= len(history):
            return TrimPriority.ALWAYS
        if at == question or (at > question and kind_of(message) in _REPORT_KINDS):
            return TrimPriority.SHORTEN
        return TrimPriority.DROP_FIRST if kind_of(message) in _BACKGROUND_KINDS else TrimPriority.NORMAL

    return [as_message(message, keep(at, message)) for at, message in enumerate(thread)]


def _question_at(thread: Sequence[ThreadMessage]) -> int:
    """Return the index of the leader's current question, or -1. Text typed right after results is not a new one."""
    for at in reversed(range(len(thread))):
        is_typed = thread[at]["type"] == "human" and kind_of(thread[at]) is None
        if is_typed and not (at and kind_of(thread[at - 1]) in (MessageKind.REMINDER, *_REPORT_KINDS)):
            return at
    return -1


def as_message(stored: ThreadMessage, keep: TrimPriority) -> Message:
    """Convert a thread's message to a model message."""
    parts: list[Part] = []
    if stored["type"] == "ai":
        if thinking := stored.get("additional_kwargs", {}).get("reasoning_content"):
            parts.append(Thinking(str(thinking)))
        parts += map(_call, calls_of(stored))
        match stored.get("additional_kwargs", {}).get("provider_state"):
            case {"server": str(server), "data": data}:
                parts.append(ProviderState(server, data))
    elif stored["type"] == "tool":
        parts.append(ToolResult(stored.get("tool_call_id") or ""))
    return Message.of(_ROLES[stored["type"]], text_of(stored), *parts, keep=keep, id=stored.get("id") or "")


def _call(stored: dict[str, Any]) -> ToolCallPart:
    arguments = stored["args"] if isinstance(stored["args"], str) else orjson.dumps(stored["args"]).decode()
    return ToolCallPart(stored["id"], stored["name"], arguments, stored.get("extra_content"))


def for_thread(message: Message, reply: Reply | None) -> ThreadMessage:
    """Convert a message that a turn added to the form that threads store."""
    if message.role == "user":  # A turn adds no other message of that role.
        return notice_message(message.id, message.text, MessageKind.STEERING, "user")
    if result := message.result:
        of_call = {"tool_call_id": result.call_id, "name": result.tool}
        status = "error" if result.failed else "success"
        return {"type": "tool", "content": message.text, "id": message.id, **of_call, "status": status}
    calls = [_stored_call(call) for call in message.tool_calls]
    stored: ThreadMessage = {
        "type": "ai",
        "content": message.text,
        "id": message.id,
        "additional_kwargs": {"reasoning_content": message.thinking} if message.thinking else {},
        "tool_calls": [call for call in calls if isinstance(call["args"], dict)],
    }
    if state := message.provider_state:
        stored["additional_kwargs"]["provider_state"] = {"server": state.server, "data": state.data}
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
        }
        cached = {"cache_read": usage.cached_tokens, "cache_creation": usage.cache_write_tokens}
        if details := {kind: tokens for kind, tokens in cached.items() if tokens}:
            stored["usage_metadata"]["input_token_details"] = details
    return stored


def _stored_call(call: ToolCallPart) -> dict[str, Any]:
    """Convert a call for storage. `args` is an object if the model wrote one, and otherwise the raw text."""
    stored: dict[str, Any] = {"name": call.name, "args": call.arguments, "id": call.id}
    with suppress(ValueError):
        if isinstance(arguments := call.read_arguments(), dict):
            stored["args"] = arguments
    return stored | {"extra_content": call.extra_content} if call.extra_content else stored


def as_streamed(event: TextChunk | MessageAdded) -> ThreadMessage:
    """Encode an event as a LangGraph server streams it: an `AIMessageChunk`, or a whole `tool` message."""
    if isinstance(event, TextChunk):
        chunk: ThreadMessage = {"type": "AIMessageChunk", "content": event.text, "id": event.message_id}
        return chunk | {"additional_kwargs": {"reasoning_content": event.thinking}} if event.thinking else chunk
    stored = for_thread(event.message, event.reply)
    if stored["type"] == "tool":
        return stored
    # A client concatenates the chunks of one id, so the last chunk has only what was not streamed yet.
    calls = [
        {"name": call.name, "args": call.arguments, "id": call.id, "index": index, "type": "tool_call_chunk"}
        for index, call in enumerate(event.message.tool_calls)
    ]
    return stored | {"type": "AIMessageChunk", "content": "", "additional_kwargs": {}, "tool_call_chunks": calls}
