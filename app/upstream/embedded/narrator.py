"""Tells an agent's turn in the frames that a LangGraph server would send."""

from app.upstream import frames
from app.upstream.embedded.conversion import for_thread
from app.upstream.messages import ThreadMessage
from app.upstream.protocol import Relay, TurnInput
from muster import sse
from muster.models.messages import Listener, Message, Reply
from muster.models.usage import Usage

_MODEL_NODE = {"langgraph_node": "model"}
_TOOLS_NODE = {"langgraph_node": "tools"}


class Narrator(Listener):
    def __init__(self, turn: TurnInput, relay: Relay) -> None:
        self._turn = turn
        self._relay = relay
        self._begun = False
        self.messages: list[ThreadMessage] = []

    async def accepted(self) -> None:
        if not self._begun:
            self._begun = True
            await self._relay.begin(self._turn.id, frames.metadata(self._turn.id, self._turn.thread_id))

    def wrote(self, text: str, reasoning: str) -> None:
        chunk: ThreadMessage = {"type": "AIMessageChunk", "content": text, "id": self._next_id()}
        if reasoning:
            chunk["additional_kwargs"] = {"reasoning_content": reasoning}
        self._send(chunk, _MODEL_NODE)

    def spent(self, usage: Usage) -> None:
        self._relay.spend(usage)

    def added(self, message: Message, reply: Reply | None = None) -> None:
        stored = for_thread(message, reply, self._next_id())
        self.messages.append(stored)
        if message.role == "tool":
            self._send(stored, _TOOLS_NODE)
            return
        # A client adds up the chunks of one id, so the last brings only what the others have not.
        calls = [
            {"name": call.name, "args": call.arguments, "id": call.id, "index": index, "type": "tool_call_chunk"}
            for index, call in enumerate(message.tool_calls)
        ]
        rest = {"type": "AIMessageChunk", "content": "", "additional_kwargs": {}, "tool_call_chunks": calls}
        self._send(stored | rest, _MODEL_NODE)

    def _next_id(self) -> str:
        return f"{self._turn.id}-{len(self.messages)}"

    def _send(self, message: ThreadMessage, node: dict[str, str]) -> None:
        if self._turn.sends_tokens:
            self._relay.send(sse.encode("messages", (message, node)))
