"""Messages as threads hold them, which is LangChain's shape on every upstream."""

from enum import StrEnum
from typing import Any

ThreadMessage = dict[str, Any]
"""`{type, content, id}` and more. `type` is `human`, `ai`, `system` or `tool`."""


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
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
