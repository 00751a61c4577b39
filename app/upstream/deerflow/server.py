"""Threads and runs on DeerFlow, where a state write replaces the messages, and may not be stored at all."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from app.upstream.deerflow import reading, sandbox
from app.upstream.protocol import TurnInput
from app.upstream.remote.residents import RemoteAgent
from app.upstream.remote.server import EarlyStop, RemoteServer, RemoteThreadState, RemoteVerdict
from muster.run.turn import Turn
from muster.teams.messages import ThreadMessage, text_of

_RECURSION_LIMIT = 1000
"""The highest that it takes. Its default ends a run after 8 rounds of tools."""
_REAL_NAME = "muster_name"
_SUFFIX = re.compile(r"(?<=.)(__user)+\Z")


class DeerFlowServer(RemoteServer):
    join_route = "join"
    cancel_query = (("wait", "true"),)

    def thread_body(self, thread_id: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
        return {"thread_id": thread_id, "metadata": metadata}

    async def append(self, thread_id: str, messages: Sequence[ThreadMessage]) -> bool:
        before = await self.state(thread_id)
        if not (new := self.missing_messages(before, messages)):
            return True
        whole = [*before.raw_messages, *(new if _has_run(before) else map(_held_in_place, new))]
        await self.api.do("POST", ["threads", thread_id, "state"], {"values": {"messages": whole}})
        # The May version on PostgreSQL or in memory echoes a write that it has not stored.
        return not self.missing_messages(await self.state(thread_id), new)

    def run_body(
        self, turn: TurnInput, agent: RemoteAgent, messages: Sequence[ThreadMessage], before: RemoteThreadState
    ) -> dict[str, Any]:
        if len(messages) > 1 and not _has_run(before):
            # A first run would move the first of several behind the last.
            messages = [messages[-1] | {"content": "\n\n".join(map(text_of, messages))}]
        return {
            "assistant_id": agent.assistant_id,
            "input": {"messages": messages},
            "context": {"model_name": turn.model} if turn.model else {},
            "config": {"recursion_limit": _RECURSION_LIMIT},
        }

    async def with_files(
        self, given: TurnInput, turn: Turn, messages: Sequence[ThreadMessage], before: RemoteThreadState
    ) -> Sequence[ThreadMessage]:
        *earlier, last = messages
        marks = await sandbox.upload_new(self.api, given.thread_id, turn, self.messages(before))
        return [*earlier, last | {"additional_kwargs": last.get("additional_kwargs", {}) | marks}]

    async def collect_files(
        self, given: TurnInput, turn: Turn, before: RemoteThreadState, after: RemoteThreadState
    ) -> None:
        await sandbox.download_presented(self.api, given, turn, self.written(before, after), after)

    def judge(self, written: Sequence[ThreadMessage], after: RemoteThreadState) -> RemoteVerdict:
        reading.check_for_failure(written)
        return RemoteVerdict(question=reading.question_in(written))

    def may_overrun(self, turn: TurnInput) -> bool:
        return bool(turn.leading or turn.stop_skills)

    def stop_in(self, turn: TurnInput, written: Sequence[ThreadMessage]) -> EarlyStop | None:
        return reading.stop_in(turn, written)

    def missing_messages(self, state: RemoteThreadState, messages: Sequence[ThreadMessage]) -> list[ThreadMessage]:
        """A client may write back what it saw in a `values` frame."""
        return super().missing_messages(
            state, [_as_written(message) for message in messages if not _is_date_note(message)]
        )

    def messages(self, state: RemoteThreadState) -> list[ThreadMessage]:
        return [_as_written(message) for message in super().messages(state) if not _is_date_note(message)]


def _is_date_note(message: Any) -> bool:
    return isinstance(message, dict) and "dynamic_context_reminder" in (message.get("additional_kwargs") or {})


def _has_run(state: RemoteThreadState) -> bool:
    return any(map(_is_date_note, state.raw_messages))


def _held_in_place(message: ThreadMessage) -> ThreadMessage:
    """A first run moves the first human message behind the question, unless it is named as a summary."""
    if message["type"] != "human":
        return message
    marks = message.get("additional_kwargs", {}) | {_REAL_NAME: message.get("name")}
    return message | {"name": "summary", "additional_kwargs": marks}


def _as_written(message: ThreadMessage) -> ThreadMessage:
    """A date note takes the id of the message that it precedes, which gets a suffix."""
    marks = dict(message.get("additional_kwargs") or {})
    name = marks.pop(_REAL_NAME, message.get("name"))
    return message | {"id": _SUFFIX.sub("", message["id"]), "name": name, "additional_kwargs": marks}
