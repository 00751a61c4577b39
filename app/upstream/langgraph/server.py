"""Threads and runs on a LangGraph server, where a state write goes through the graph's reducer."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from app.upstream.langgraph.context import FAILURE, STOPPED_ON
from app.upstream.protocol import Thread, TurnInput
from app.upstream.remote.catalog import RemoteAgent
from app.upstream.remote.client import Api, Refusal
from app.upstream.remote.server import RemoteServer, RemoteThreadState, RemoteVerdict
from muster import sse
from muster.agents.files import MAX_PROMPT_BYTES, is_small, shown_files
from muster.run.turn import Turn
from muster.teams.messages import MessageKind, ThreadMessage, notice_message, text_of

_REPLAY_SECONDS = 10


class LangGraphServer(RemoteServer):
    join_route = "stream"
    from_the_start = "-1"
    cancel_query = (("wait", "1"), ("action", "interrupt"))
    stream_modes = ("values", "custom")

    def __init__(self, api: Api, graph: str) -> None:
        super().__init__(api)
        self._graph = graph

    def thread_body(self, thread_id: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
        # A thread takes no state write until it has a graph. Its first run may name another.
        return {"thread_id": thread_id, "metadata": {**metadata, "graph_id": self._graph}, "if_exists": "do_nothing"}

    async def append(self, thread_id: str, messages: Sequence[ThreadMessage]) -> bool:
        before = await self.state(thread_id)
        # The usual reducer would overwrite a message that is there, and another would double it.
        if not (new := self.missing_messages(before, messages)):
            return True
        if self.awaits_answer(before):
            return False
        try:
            await self.api.do("POST", ["threads", thread_id, "state"], {"values": {"messages": new}})
        except Refusal as refused:
            # A graph of several nodes may not take a write that names none of them.
            if refused.code in (400, 422):
                return False
            raise
        return True

    def run_body(
        self, turn: TurnInput, agent: RemoteAgent, messages: Sequence[ThreadMessage], before: RemoteThreadState
    ) -> dict[str, Any]:
        body: dict[str, Any] = {"assistant_id": agent.assistant_id, "stream_resumable": True}
        if self.awaits_answer(before):
            body["command"] = {"resume": "\n\n".join(map(text_of, messages))}
        else:
            body["input"] = {"messages": messages}
        # Another graph's context may have no room for these.
        if agent.record["graph_id"] == self._graph:
            of_turn = {"leading": turn.leading, "stop_skills": sorted(turn.stop_skills)}
            body["context"] = of_turn | ({"model": turn.model} if turn.model else {})
        return body

    async def with_files(
        self, given: TurnInput, turn: Turn, messages: Sequence[ThreadMessage], before: RemoteThreadState
    ) -> Sequence[ThreadMessage]:
        """The server has no place for files, and its agents lack our tools. So each file's text is a message."""
        shown, room = [], MAX_PROMPT_BYTES
        for name, file in turn.run.files.by_name().items():
            if not (is_small(file) and file.text_bytes <= room):
                turn.warnings.append(
                    f"{given.agent} did not get all of {name}: the upstream server takes only short texts."
                )
            text = "\n\n".join(each.text for each in await shown_files(turn, {name: file}, room))
            room -= len(text.encode())
            shown.append(notice_message(f"file-{file.id}", text, MessageKind.FILE, "user"))
        return messages if self.awaits_answer(before) else [*self.missing_messages(before, shown), *messages]

    def judge(self, written: Sequence[ThreadMessage], after: RemoteThreadState) -> RemoteVerdict:
        asked = [value if isinstance(value, str) else to_json(value).decode() for value in _interrupts(after)]
        about = (written[-1].get("response_metadata") or {}) if written else {}
        return RemoteVerdict("\n".join(asked) or None, about.get(STOPPED_ON), paused=bool(after.next))

    def awaits_answer(self, state: RemoteThreadState) -> bool:
        return bool(_interrupts(state))

    async def has_lost(self, thread_id: str, run_id: str) -> bool:
        # A killed Aegra leaves its runs at `running` for good. A live run replays its events, and these have none.
        async with self.join_run(thread_id, run_id, self.from_the_start) as stream:
            with suppress(TimeoutError):
                async with asyncio.timeout(_REPLAY_SECONDS):
                    async for batch in stream.batches:
                        if any(map(sse.parse, batch)):
                            return False
        return True

    def failure_in(self, name: str, data: Any) -> str | None:
        return data.get(FAILURE) if name == "custom" and isinstance(data, dict) else super().failure_in(name, data)

    async def _search(self, page: Mapping[str, Any]) -> list[Thread]:
        # `langgraph dev` sorts by the latest change, so that a turn would move its thread from page to page.
        page = {**page, "sort_by": "created_at", "sort_order": "desc"}
        try:
            # Otherwise each thread comes with all its messages.
            return await super()._search({**page, "select": ["thread_id", "metadata", "created_at", "updated_at"]})
        except Refusal as refused:
            if refused.code != 422:  # Aegra has no `select`.
                raise
            return await super()._search(page)


def _interrupts(state: RemoteThreadState) -> list[Any]:
    return [interrupt.get("value") for task in state.tasks for interrupt in task.get("interrupts") or ()]
