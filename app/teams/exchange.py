"""One exchange between a running turn and the upstream. Most turns have one; a corrected leader has two."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.observing import metrics
from app.store.database import Database
from app.store.inbox import Notice
from app.teams.ledger import Ledger
from app.teams.turn import HandedOver, Turn
from app.upstream.protocol import Outcome, TurnInput, Upstream
from muster.models.usage import Usage


@dataclass(frozen=True, slots=True)
class Exchanges:
    upstream: Upstream
    database: Database
    ledger: Ledger

    async def run(self, turn: Turn, asked: TurnInput, opening: Sequence[Notice] = ()) -> Outcome:
        """The input is stored, and `opening` posted, only once the upstream accepts: a refused turn leaves no trace."""
        return await self.upstream.run_turn(turn.order.caller, asked, _Relay(self, turn, asked, opening))

    async def keep(self, turn: Turn, outcome: Outcome, problem: str) -> None:
        """Store an exchange's messages before the turn's end, for the one that corrects its `problem` to see."""
        await self.database.write(self.ledger.keep, turn, outcome, problem)
        metrics.count_spending(turn.bills)
        turn.charged, turn.bills = turn.usage, []


@dataclass(frozen=True, slots=True)
class _Relay:
    exchanges: Exchanges
    turn: Turn
    asked: TurnInput
    opening: Sequence[Notice]

    async def begin(self, run_id: str, metadata_frame: bytes) -> None:
        database, ledger = self.exchanges.database, self.exchanges.ledger
        try:
            await database.write(ledger.record, self.turn.order, run_id, self.asked.messages, self.opening)
        except HandedOver as successor_has_it:
            self.turn.stop(successor_has_it)
            raise
        if self.opening:
            self.exchanges.upstream.threads.flush_soon(self.turn.order.caller, self.turn.order.audience)
        self.turn.open_stream(metadata_frame)

    def send(self, frames: bytes) -> None:
        if self.turn.watch.first_token is None and b"event: messages" in frames:
            self.turn.watch.hear_token()
        self.turn.sink.send(frames)

    def spend(self, usage: Usage) -> None:
        self.turn.bills.append(usage)

    @property
    def handed_over(self) -> bool:
        return self.turn.handed_over
