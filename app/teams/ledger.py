"""What a turn writes to the database. Each method is one transaction, fenced by the turn's ticket."""

import os
import socket
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Row

from app.errors import GatewayError
from app.store import runs, spending, turns
from app.store.inbox import Notice
from app.store.turns import State, Ticket
from app.teams.notices import Notices, Report
from app.teams.turn import Cancelled, Ending, HandedOver, Order, Turn
from app.upstream.messages import ThreadMessage
from app.upstream.protocol import Outcome, Threads
from app.workload import Interrupted
from muster.models.usage import Usage

_LOST = Interrupted("The server stopped while this turn was under way. Send it again.")


class Superseded(Interrupted):
    def __init__(self) -> None:
        super().__init__("This turn's thread was deleted, or the turn was given up for lost. Its answer was not kept.")


class Ledger:
    def __init__(self, threads: Threads, notices: Notices) -> None:
        self._threads = threads
        self._notices = notices
        self._process = f"{socket.gethostname()}:{os.getpid()}"

    def enqueue(self, db: Connection, order: Order) -> str | None:
        """Add the turn, and give it its thread if it can have it. Otherwise returns a turn that it must wait for."""
        if order.hold and not runs.is_held(db, order.hold):
            raise Superseded
        if order.hold and turns.change(db, _ticket(order), process=self._process, seen_at=time.time()):
            return self.advance(db, order)  # An earlier attempt had added it, and it keeps that place.
        state, blocker = _standing(db, order, State.WAITING, seq=None)
        turns.add(
            db,
            _ticket(order),
            owner=order.caller.id,
            thread_id=order.thread_id,
            agent=order.agent,
            part=order.part,
            state=state,
            process=self._process,
            report=order.report,
            run_id=order.hold and order.hold.run_id,
        )
        return blocker

    def advance(self, db: Connection, order: Order) -> str | None:
        """The same, for a turn that has been waiting."""
        own = next((row for row in turns.in_flight(db, [order.thread_id]) if row.id == order.id), None)
        if own is None:
            raise Superseded
        if own.state == State.RUNNING:
            return None
        state, blocker = _standing(db, order, own.state, own.seq)
        if state != own.state and not turns.change(db, _ticket(order), state=state):
            raise Superseded
        return blocker

    def record(
        self,
        db: Connection,
        order: Order,
        run_id: str,
        messages: Sequence[ThreadMessage],
        notices: Sequence[Notice],
    ) -> None:
        """Store what a running turn has so far."""
        if not turns.note_run(db, _ticket(order), run_id):
            row = turns.get(db, order.id)
            raise HandedOver if row and not row.ended_at and row.upstream_run_id == run_id else Superseded
        self._threads.record(db, order.caller.id, order.thread_id, messages)
        self._notices.post(db, order.caller.id, notices)

    def keep(self, db: Connection, turn: Turn, outcome: Outcome, problem: str) -> None:
        """Store a leader's exchange that is to be corrected."""
        order, progress = turn.order, {"problem": problem}
        self.record(db, order, outcome.run_id, outcome.messages, ())
        turns.change(db, _ticket(order), upstream_run_id=None, usage=asdict(turn.usage), progress=progress)
        self.charge(db, turn)

    def succeed(self, db: Connection, turn: Turn, ending: Ending) -> None:
        order = turn.order
        kept = {"usage": asdict(turn.usage), "progress": {"text": ending.text} if order.hold else None}
        if not turns.end(db, _ticket(order), State.SUCCEEDED, ending.last_frame, **kept):
            raise Superseded
        answer = self._threads.record(db, order.caller.id, order.thread_id, ending.messages)
        self._notices.post(db, order.caller.id, ending.notices, [order.thread_id], answer)
        self.charge(db, turn)

    def fail(self, db: Connection, turn: Turn, error: GatewayError) -> None:
        if self._fail_order(db, turn.order, error, turn.usage):
            self.charge(db, turn)

    def charge(self, db: Connection, turn: Turn) -> None:
        spending.add(db, turn.order.caller.id, turn.bills)

    def refuse(self, db: Connection, order: Order, error: GatewayError) -> None:
        """Report a turn that gets no place in the queue, and give up the one that an earlier attempt got for it."""
        if order.hold and not runs.is_held(db, order.hold):
            raise Superseded
        if order.hold and turns.is_in_flight(db, order.id):
            self._fail_order(db, order, error, Usage())
        elif order.report:
            self._notices.post(db, order.caller.id, [self._notices.failure(order.id, order.agent, order.report, error)])

    def fail_unattended(self, db: Connection, seconds: float, ours: Collection[str]) -> list[Row[Any]]:
        """Returns the turns that it has failed."""
        lost = [row for row in turns.unattended(db, seconds) if row.id not in ours]
        for row in lost:
            self._fail(db, Ticket(row.id, row.attempt), row.owner, row.thread_id, row.agent, row.report, _LOST, Usage())
        return lost

    def _fail_order(self, db: Connection, order: Order, error: GatewayError, usage: Usage) -> bool:
        return self._fail(db, _ticket(order), order.caller.id, order.thread_id, order.agent, order.report, error, usage)

    def _fail(
        self,
        db: Connection,
        ticket: Ticket,
        owner: str,
        thread_id: str,
        agent: str,
        report: Report | None,
        error: GatewayError,
        usage: Usage,
    ) -> bool:
        state = State.CANCELLED if isinstance(error, Cancelled) else State.FAILED
        if ended := turns.end(db, ticket, state, error.frame_data(), usage=asdict(usage)):
            notices = [self._notices.failure(ticket.turn_id, agent, report, error)] if report else []
            self._notices.post(db, owner, notices, freed=[thread_id])
        return ended


def _ticket(order: Order) -> Ticket:
    return Ticket(order.id, order.hold.attempt_no if order.hold else 1)


def _standing(db: Connection, order: Order, state: State, seq: int | None) -> tuple[State, str | None]:
    """The state that a turn at place `seq` may now have, and the last of the turns in its way.

    It waits only for turns that came before it or are running, so no two can wait for each other.
    """
    rows = turns.in_flight(db, [order.thread_id, *(order.waits_for if state == State.WAITING else ())])
    earlier = [row for row in rows if seq is None or row.seq < seq]
    if team := [row for row in earlier if row.thread_id != order.thread_id]:
        return State.WAITING, team[-1].id
    ahead = [row for row in rows if row.thread_id == order.thread_id and row.state == State.RUNNING]
    ahead += [row for row in earlier if row.state == State.QUEUED]
    return (State.QUEUED, ahead[-1].id) if ahead else (State.RUNNING, None)
