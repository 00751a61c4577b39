"""Messages as threads hold them, which is LangChain's shape on every upstream."""

from enum import StrEnum
from typing import Any

ThreadMessage = dict[str, Any]
"""`{type, content, id}` and more. `type` is `human`, `ai`, `system` or `tool`."""

_TYPES_OF_ROLES = {"user": "human", "assistant": "ai", "developer": "system", "AIMessageChunk": "ai"}


class Kind(StrEnum):
    """Why we put a message into a thread. What a person typed has no kind."""

    BRIEFING = "briefing"
    REQUEST = "request"
    DISPATCH = "dispatch"
    RESULT = "result"
    FAILURE = "failure"
    REMINDER = "reminder"
    CORRECTION = "correction"


def typed(message_id: str, text: str) -> ThreadMessage:
    return {"type": "human", "content": text, "id": message_id, "additional_kwargs": {}}


def announced(message_id: str, text: str, kind: Kind, sender: str) -> ThreadMessage:
    marks: dict[str, Any] = {"kind": kind.value, "sender": sender}
    if kind in (Kind.REMINDER, Kind.CORRECTION):
        marks["hide_from_ui"] = True
    return typed(message_id, text) | {"additional_kwargs": marks}


def kind_of(message: ThreadMessage) -> Any:
    return message.get("additional_kwargs", {}).get("kind")


def text_of(message: ThreadMessage) -> str:
    """Its content, which is a string or a list of parts."""
    content = message["content"]
    if isinstance(content, str):
        return content
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "".join(text for text in texts if isinstance(text, str))


def as_type(role: Any) -> Any:
    """LangChain's word for a role that may be given in OpenAI's."""
    return _TYPES_OF_ROLES.get(role, role) if isinstance(role, str) else role


def in_our_shape(message: Any, place: int) -> ThreadMessage:
    """A graph keeps whatever its code put into `messages`: also OpenAI's shape, a pair, or bare text."""
    if not isinstance(message, dict):
        role, content = message if isinstance(message, list) and len(message) == 2 else ("human", message)
        message = {"type": role, "content": content}
    return {
        **message,
        "type": as_type(message.get("type") or message.get("role")),
        "content": content if isinstance(content := message.get("content") or "", str | list) else str(content),
        "id": str(message.get("id") or f"message-{place}"),
    }
