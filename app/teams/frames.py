"""The frames that a LangGraph server streams: made from a turn's events, read into them, and buffered for a client."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from app.errors import GatewayError
from muster import sse
from muster.messages import Message, ToolCallPart, ToolResult
from muster.run.events import MessageAdded, TextChunk
from muster.run.turn import Turn
from muster.teams.messages import ThreadMessage, as_streamed, text_of

MAX_CHARS = 4 * 2**20
"""Of one turn's text and tool calls that become events as they come. The turn's end has its whole answer."""
_CHARS_A_CALL = 100
_NODES = {"AIMessageChunk": {"langgraph_node": "model"}, "tool": {"langgraph_node": "tools"}}


def encode_frame(event: TextChunk | MessageAdded) -> bytes:
    message = as_streamed(event)
    return sse.encode("messages", (message, _NODES[message["type"]]))


@dataclass(slots=True)
class _Call:
    """A tool call that the model is still writing."""

    id: str = ""
    name: str = ""
    args: str = ""


class FrameDecoder:
    """Picks an agent's text and its tool calls out of a remote upstream's frames, and adds them to its turn."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._calls: dict[Any, _Call] = {}
        self._chars = 0

    def decode(self, frames: bytes) -> None:
        for event in map(sse.parse, frames.split(b"\n\n")[:-1]):
            if event and event.name == "messages" and self._chars < MAX_CHARS:
                # A graph may stream anything. The turn's end has the text that counts.
                with suppress(ValueError, TypeError, LookupError, AttributeError):
                    self._hear(*orjson.loads(event.data))

    def _hear(self, message: ThreadMessage, about: dict[str, Any]) -> None:
        # DeerFlow streams titles and summaries in the same way.
        if any(tag.startswith("middleware:") for tag in about.get("tags") or ()):
            return
        if message["type"] == "AIMessageChunk":
            if text := text_of(message):
                self._chars += len(text)
                self._turn.wrote(text, "")
            for piece in message.get("tool_call_chunks") or ():
                self._add(piece)
            if self._calls and (message.get("response_metadata") or {}).get("finish_reason"):
                self._start_calls()
        elif message["type"] in ("tool", "ToolMessageChunk"):  # The second is Aegra's word.
            self._start_calls()
            result = ToolResult(message["tool_call_id"], failed=message.get("status") == "error")
            self._turn.tool_finished(result.call_id, Message.of("tool", text_of(message), result))

    def _add(self, piece: dict[str, Any]) -> None:
        args = piece.get("args") or ""
        self._chars += len(args) + (0 if piece.get("index") in self._calls else _CHARS_A_CALL)
        call = self._calls.setdefault(piece.get("index"), _Call())
        call.id, call.name = piece.get("id") or call.id, piece.get("name") or call.name
        call.args += args

    def _start_calls(self) -> None:
        calls, self._calls = self._calls, {}
        for call in calls.values():
            self._turn.tool_started(call.id, ToolCallPart(call.id, call.name, call.args))


_FELL_BEHIND = GatewayError(
    "You read too slowly, so this stream ends here. The turn goes on: get its outcome by its run id.",
    phrase="reader too slow",
)


def error_frame(error: GatewayError) -> bytes:
    return sse.encode("error", error.frame_data())


class FrameBuffer:
    """A bounded buffer whose writer never waits, so that no reader can hold a turn up."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit = limit_bytes
        self._waiting: list[bytes] = []
        self._size = self._largest = 0
        self._news = asyncio.Event()
        self._closed = False

    def send(self, frames: bytes) -> None:
        """Whole frames. The largest send is not held against the limit, as even a prompt reader gets it at once."""
        self._largest = max(self._largest, len(frames))
        if self._size + len(frames) - self._largest > self._limit:
            self.close(error_frame(_FELL_BEHIND))
        elif not self._closed:
            self._waiting.append(frames)
            self._size += len(frames)
            self._news.set()

    def close(self, *last_frames: bytes) -> None:
        """The frames may come in pieces, so that a long thread is copied only once."""
        if not self._closed:
            self._closed = True
            self._waiting += last_frames
            self._news.set()

    async def read(self) -> AsyncGenerator[bytes]:
        """All that has arrived, each time that some has. Once the reader leaves, nothing more is kept."""
        try:
            while self._waiting or not self._closed:
                await self._news.wait()
                self._news.clear()
                if self._waiting:
                    frames, self._waiting, self._size = b"".join(self._waiting), [], 0
                    yield frames
        finally:
            self._closed, self._waiting = True, []
