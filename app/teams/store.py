"""What a turn on a thread writes to the database. Each method runs inside its caller's transaction."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, TypedDict

from app.auth.caller import Caller
from app.errors import GatewayError
from app.store import inbox, journal, threads, turns
from app.store.connection import Connection, Row
from app.store.messages import StoredAnswer
from app.store.runs import FencingToken
from app.store.turns import TurnFencingToken, TurnRole, TurnStatus
from app.upstream.protocol import PreviousAttempt, Threads, TurnInput, UnknownThread, owned
from app.workload import Cancelled, HandedOver, Interrupted
from muster.run.journal import Step, recorded_messages
from muster.teams.messages import ThreadMessage, for_thread
from muster.teams.notices import WORDING, Notice, Notices, Wording, failure_message
from muster.teams.turns import TeamTurn, TurnResult
from muster.usage import Usage

SINGLE_TURN = "turn"
"""The scope of the steps of a turn that is in no run."""
_LOST = Interrupted("The server stopped while this turn was under way. Send it again.")


class Superseded(Interrupted):
    """The turn may no longer write, because its thread was deleted or it was taken for lost."""

    def __init__(self) -> None:
        super().__init__("This turn's thread was deleted, or the turn was given up for lost. Its answer was not kept.")


class FailureRecipients(TypedDict):
    """Whom to tell if a specialist's turn fails. It is stored with the turn, so that it outlives the process."""

    task: str
    thread_ids: list[str]


@dataclass(frozen=True, slots=True)
class RequestedTurn:
    """A turn that has been requested, with all that is needed to queue it, run it and report on it."""

    caller: Caller
    input: TurnInput
    agent: str
    role: TurnRole
    for_team: tuple[TeamTurn, Notices] | None = None
    """None for a plain turn, which has no team."""
    waits_for: Sequence[str] = ()
    """The other threads whose turns in flight must end before this one starts."""
    failure_recipients: FailureRecipients | None = None
    token: FencingToken | None = None
    """The fencing token of the parent run. None for a single turn."""
    conversation_id: str | None = None
    """The conversation that the thread belonged to when the turn was requested, if any."""

    @property
    def id(self) -> str:
        return self.input.id

    @property
    def thread_id(self) -> str:
        return self.input.thread_id

    @property
    def thread_ids(self) -> list[str]:
        """The turn's own thread, followed by the threads that its notices may go to."""
        return [self.thread_id, *(self.for_team[1].team.threads_without(self.agent) if self.for_team else ())]

    @property
    def keys(self) -> list[str]:
        """The lock keys of the turn's writes."""
        return [*self.thread_ids, self.token.run_id] if self.token else self.thread_ids

    @property
    def turn_token(self) -> TurnFencingToken:
        return TurnFencingToken(self.id, self.token.attempt_no if self.token else 1)


@dataclass(frozen=True, slots=True)
class TurnFailure:
    """How a turn has failed, and what it had done by then."""

    error: str
    detail: str
    text: str = ""
    usage: Usage = field(default_factory=Usage)
    steps: Mapping[str, Step] = field(default_factory=dict)
    language: str | None = None

    @classmethod
    def of(cls, error: GatewayError, **more: Any) -> "TurnFailure":
        return cls(error.phrase, str(error), **more)


class TurnStore:
    """Queues turns, and stores their inputs, answers, failures and notices."""

    def __init__(self, threads: Threads, language: str, process: str) -> None:
        self._threads = threads
        self._language = language
        self._process = process

    def notices_in(self, language: str | None = None) -> Wording:
        return WORDING[language or self._language]

    def post(
        self,
        db: Connection,
        owner: str,
        notices: Sequence[Notice],
        freed: Collection[str] = (),
        answer: StoredAnswer | None = None,
    ) -> None:
        """Store notices, and deliver them to every idle thread. `freed` threads also get their waiting notices."""
        if recipients := inbox.post(db, owner, notices, answer) | set(freed):
            self._threads.deliver(db, owner, recipients)

    def enqueue(self, db: Connection, requested: RequestedTurn) -> tuple[str | None, PreviousAttempt | None]:
        """Add the turn to its thread's queue, and mark it as running if nothing is ahead of it.

        Returns a turn that it must wait for, if any, and the earlier attempt that held the thread, if there was one.
        """
        if requested.token:  # A run looks its threads up only once.
            owned(requested.caller.id, requested.thread_ids, threads.find(db, requested.thread_ids))
        if requested.token and (row := turns.get(db, requested.id)):  # A resumed turn keeps its place in the queue.
            turns.change(
                db,
                requested.turn_token,
                process=self._process,
                state=TurnStatus.WAITING if row.state == TurnStatus.PAUSED else row.state,
            )
            return self.advance(db, requested), PreviousAttempt(
                row.upstream_run_id
            ) if row.state == TurnStatus.RUNNING else None

        state, blocker = _queue_status(db, requested, TurnStatus.WAITING, seq=None)
        turns.add(
            db,
            requested.turn_token,
            owner=requested.caller.id,
            thread_id=requested.thread_id,
            agent=requested.agent,
            part=requested.role,
            state=state,
            process=self._process,
            report=requested.failure_recipients,
            run_id=requested.token and requested.token.run_id,
        )
        return blocker, None

    def advance(self, db: Connection, requested: RequestedTurn) -> str | None:
        """Mark a queued turn as running if nothing is ahead of it. Otherwise return the id of a turn to wait for."""
        own = next((row for row in turns.in_flight(db, [requested.thread_id]) if row.id == requested.id), None)
        if own is None:
            raise Superseded
        if own.state == TurnStatus.RUNNING:
            return None
        state, blocker = _queue_status(db, requested, own.state, own.seq)
        if state != own.state and not turns.change(db, requested.turn_token, state=state):
            raise Superseded
        return blocker

    def accept(
        self,
        db: Connection,
        requested: RequestedTurn,
        run_id: str,
        messages: Sequence[ThreadMessage],
        notices: Sequence[Notice],
    ) -> None:
        """Store the turn's input, which the upstream has accepted under the id `run_id`."""
        if not turns.note_run(db, requested.turn_token, run_id):
            row = turns.get(db, requested.id)
            raise HandedOver if row and not row.ended_at and row.upstream_run_id == run_id else Superseded
        self._threads.record(db, requested.caller.id, requested.thread_id, messages)
        self.post(db, requested.caller.id, notices)

    def keep(self, db: Connection, requested: RequestedTurn, messages: Sequence[ThreadMessage]) -> None:
        """Store a leader's answer that is to be corrected."""
        self._change(db, requested, upstream_run_id=None)
        self._threads.record(db, requested.caller.id, requested.thread_id, messages)

    def put_steps(self, db: Connection, requested: RequestedTurn, steps: Mapping[str, Step]) -> None:
        """Store steps of a single turn. A run's journal stores those of its turns."""
        self._change(db, requested, seen_at=time.time())
        journal.put_steps(db, requested.id, {(SINGLE_TURN, name): step for name, step in steps.items()})

    def pause(self, db: Connection, requested: RequestedTurn, steps: Mapping[str, Step]) -> None:
        """Free a paused turn's thread. Its steps so far are added, since other turns there will see its task."""
        self._change(db, requested, state=TurnStatus.PAUSED)
        self._threads.record(
            db,
            requested.caller.id,
            requested.thread_id,
            [for_thread(*each) for each in recorded_messages(steps, paused=True)],
        )
        self.post(db, requested.caller.id, (), freed=[requested.thread_id])

    def succeed(
        self, db: Connection, requested: RequestedTurn, turn_result: TurnResult, last_frame: object, usage: Usage
    ) -> None:
        if not turns.end(db, requested.turn_token, TurnStatus.SUCCEEDED, last_frame, usage=asdict(usage)):
            raise Superseded
        answer = self._threads.record(db, requested.caller.id, requested.thread_id, turn_result.outcome.messages)
        self.post(db, requested.caller.id, turn_result.notices, [requested.thread_id], answer)

    def fail(self, db: Connection, row: Row, failure: TurnFailure) -> bool:
        """End a turn as failed or cancelled, keeping its finished tool calls. Return False if it had already ended."""
        state = TurnStatus.CANCELLED if failure.error == Cancelled.phrase else TurnStatus.FAILED
        kept = {"usage": asdict(failure.usage), "progress": {"text": failure.text} if failure.text else None}
        if not turns.end(
            db,
            TurnFencingToken(row.id, row.attempt),
            state,
            {"error": failure.error, "message": failure.detail},
            **kept,
        ):
            return False

        messages = [for_thread(*each) for each in recorded_messages(failure.steps)]
        if row.state == TurnStatus.RUNNING:
            with suppress(UnknownThread):
                self._threads.record(db, row.owner, row.thread_id, messages)
        else:  # Another turn may hold the thread.
            self.post(db, row.owner, [Notice(message, [row.thread_id]) for message in messages])
        notices = [self.failure_notice(row.id, row.agent, row.report, failure)] if row.report else []
        self.post(db, row.owner, notices, freed=[row.thread_id])
        return True

    def fail_orphans(self, db: Connection, since: float, ours: Collection[str]) -> list[Row]:
        """Fail the turns that no process will end, and return them. `ours` are the ids of this process's turns."""
        lost = turns.orphans(db, since, self._process, ours)
        for row in lost:
            self.fail(db, row, TurnFailure.of(_LOST, steps=journal.steps(db, row.id)[SINGLE_TURN]))
            journal.drop_steps(db, row.id)
        return lost

    def failure_notice(self, source: str, agent: str, report: FailureRecipients, failure: TurnFailure) -> Notice:
        message = failure_message(
            self.notices_in(failure.language), source, agent, report["task"], failure.detail, failure.steps
        )
        return Notice(message, report["thread_ids"])

    def _change(self, db: Connection, requested: RequestedTurn, **columns: Any) -> None:
        if not turns.change(db, requested.turn_token, **columns):
            raise Superseded


def _queue_status(
    db: Connection, requested: RequestedTurn, state: TurnStatus, seq: int | None
) -> tuple[TurnStatus, str | None]:
    """Return the status that the turn at position `seq` may now have, and the last turn that blocks it.

    It waits only for turns that came before it or are running, so no two can wait for each other.
    """
    rows = turns.in_flight(db, [requested.thread_id, *(requested.waits_for if state == TurnStatus.WAITING else ())])
    earlier = [row for row in rows if seq is None or row.seq < seq]
    if team := [row for row in earlier if row.thread_id != requested.thread_id]:
        return TurnStatus.WAITING, team[-1].id
    ahead = [row for row in rows if row.thread_id == requested.thread_id and row.state == TurnStatus.RUNNING]
    ahead += [row for row in earlier if row.state == TurnStatus.QUEUED]
    return (TurnStatus.QUEUED, ahead[-1].id) if ahead else (TurnStatus.RUNNING, None)
