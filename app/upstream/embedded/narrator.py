"""Tells an agent's turn in the messages and chunks that a LangGraph server streams."""

from abc import ABC, abstractmethod

from app.upstream.embedded.conversion import for_thread
from app.upstream.messages import ThreadMessage
from muster.models.messages import Listener, Message, Reply


class Narrator(Listener, ABC):
    def __init__(self, turn_id: str) -> None:
        self._turn_id = turn_id
        self.messages: list[ThreadMessage] = []

    @abstractmethod
    def tell(self, message: ThreadMessage) -> None:
        """Pass on an `AIMessageChunk`, or a whole `tool` message."""

    def wrote(self, text: str, reasoning: str) -> None:
        chunk: ThreadMessage = {"type": "AIMessageChunk", "content": text, "id": self._next_id()}
        if reasoning:
            chunk["additional_kwargs"] = {"reasoning_content": reasoning}
        self.tell(chunk)

    def added(self, message: Message, reply: Reply | None = None) -> None:
        stored = for_thread(message, reply, self._next_id())
        self.messages.append(stored)
        if message.role == "tool":
            self.tell(stored)
            return
        # A client adds up the chunks of one id, so the last brings only what the others have not.
        calls = [
            {"name": call.name, "args": call.arguments, "id": call.id, "index": index, "type": "tool_call_chunk"}
            for index, call in enumerate(message.tool_calls)
        ]
        self.tell(
            stored | {"type": "AIMessageChunk", "content": "", "additional_kwargs": {}, "tool_call_chunks": calls}
        )

    def _next_id(self) -> str:
        return f"{self._turn_id}-{len(self.messages)}"
