"""`MessageStore`, the memory of what a team has said."""

import threading
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

_CHAT_ROLES = ("user", "assistant", "system")


class MessageStore:
    """A thread-safe message list. Past `capacity` messages or `max_chars` it drops the oldest, but never the newest."""

    def __init__(self, capacity: int | None = None, max_chars: int | None = None) -> None:
        self.capacity = capacity
        self.max_chars = max_chars
        self._messages: deque[tuple[dict[str, Any], int]] = deque()
        self._chars = 0
        self._lock = threading.RLock()

    def add(self, role: str, content: Any, agent: str | None = None, **meta: Any) -> dict[str, Any]:
        message, size = {"role": role, "content": content, "agent": agent, **meta}, len(str(content))
        with self._lock:
            self._messages.append((message, size))
            self._chars += size
            while len(self._messages) > 1 and self._is_overfull():
                self._chars -= self._messages.popleft()[1]
        return message

    def extend(self, messages: Iterable[Mapping[str, Any]]) -> None:
        """Add messages in the form that `all` returns, with no other thread's messages in between."""
        with self._lock:
            for message in messages:
                self.add(**message)

    def all(self) -> list[dict[str, Any]]:
        """Return all messages, oldest first."""
        with self._lock:
            return [message for message, _ in self._messages]

    def recent(self, n: int) -> list[dict[str, Any]]:
        """Return the last `n` messages, oldest first."""
        return self.all()[-n:] if n > 0 else []

    def to_chat(self, limit: int | None = None, with_speaker: bool = False) -> list[dict[str, str]]:
        """Return the last `limit` messages as `[{role, content}]`, for a model."""
        return as_chat(self.all() if limit is None else self.recent(limit), with_speaker=with_speaker)

    def total_chars(self) -> int:
        return self._chars

    chars = total_chars

    def clear(self) -> None:
        with self._lock:
            self._messages.clear()
            self._chars = 0

    def __len__(self) -> int:
        return len(self._messages)

    def _is_overfull(self) -> bool:
        too_many = self.capacity is not None and len(self._messages) > self.capacity
        return too_many or (self.max_chars is not None and self._chars > self.max_chars)


def as_chat(messages: Iterable[Mapping[str, Any]], *, with_speaker: bool) -> list[dict[str, str]]:
    """Return messages as `[{role, content}]`, leaving out roles that a model does not know."""
    chat = []
    for message in messages:
        if (role := message.get("role")) in _CHAT_ROLES:
            speaker = message.get("agent") if with_speaker and role == "assistant" else None
            content = message.get("content", "")
            chat.append({"role": role, "content": statement(speaker, content) if speaker else str(content)})
    return chat


def statement(agent: str, said: object) -> str:
    """Return what an agent said, labelled with its name for its teammates."""
    return f"[{agent}]: {said}"
