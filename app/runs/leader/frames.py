"""Picks an agent's text and its tool calls out of a turn's frames."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from app.runs.log.tool_calls import ToolLog
from app.runs.log.writer import Writer
from app.runs.story import TurnStory
from app.upstream.messages import ThreadMessage, text_of
from app.upstream.references import ORCHESTRATION
from muster import sse

_MAX_CHARS = 4 * 2**20
"""Of one turn's text and tool calls that become events as they come. The turn's end has its whole answer."""
_CHARS_A_CALL = 100


@dataclass(slots=True)
class _Call:
    """One that the model is still writing."""

    id: str = ""
    name: str = ""
    args: str = ""


class FrameListener:
    def __init__(self, writer: Writer, turn: TurnStory) -> None:
        self._writer = writer
        self._turn = turn
        self._tools = ToolLog(writer, turn)
        self._calls: dict[Any, _Call] = {}
        self._chars = 0

    def send(self, frames: bytes) -> None:
        for event in map(sse.parse, frames.split(b"\n\n")[:-1]):
            if event and event.name == "messages" and self._chars < _MAX_CHARS:
                # A graph may stream anything. The turn's end has the text that counts.
                with suppress(ValueError, TypeError, LookupError, AttributeError):
                    self._hear(*orjson.loads(event.data))

    def close(self, last_frames: bytes) -> None:
        """The turn's result says all that these do."""

    def _hear(self, message: ThreadMessage, about: dict[str, Any]) -> None:
        # DeerFlow streams titles and summaries in the same way.
        if any(tag.startswith("middleware:") for tag in about.get("tags") or ()):
            return
        if message["type"] == "AIMessageChunk":
            if text := text_of(message):
                self._chars += len(text)
                self._writer.hear(self._turn, text)
            for piece in message.get("tool_call_chunks") or ():
                self._add(piece)
            if self._calls and (message.get("response_metadata") or {}).get("finish_reason"):
                self._start_calls()
        elif message["type"] in ("tool", "ToolMessageChunk"):  # The second is Aegra's word.
            self._start_calls()
            self._tools.finished(message["tool_call_id"], text_of(message), failed=message.get("status") == "error")

    def _add(self, piece: dict[str, Any]) -> None:
        args = piece.get("args") or ""
        self._chars += len(args) + (0 if piece.get("index") in self._calls else _CHARS_A_CALL)
        call = self._calls.setdefault(piece.get("index"), _Call())
        call.id, call.name = piece.get("id") or call.id, piece.get("name") or call.name
        call.args += args

    def _start_calls(self) -> None:
        calls, self._calls = self._calls, {}
        for call in calls.values():
            if call.name != ORCHESTRATION:  # It has events of its own.
                self._tools.started(call.id, call.name, call.args)
