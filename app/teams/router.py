"""A team's turns: what the leader and a specialist each do with theirs, and whom they tell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlalchemy import Connection, Row

from app.auth.caller import Caller
from app.errors import UpstreamError
from app.settings import Settings, name_key
from app.store import turns
from app.store.runs import Hold
from app.store.turns import Part, State
from app.teams import wording
from app.teams.assembly import Assembly, chosen_model, is_leaders
from app.teams.dispatch import DISPATCH_TOOL, BadDispatch, Dispatch, read_dispatches
from app.teams.exchange import Exchanges
from app.teams.notices import Notices, Report
from app.teams.runner import Runner
from app.teams.team import Team, check_size
from app.teams.turn import Ending, Order, Turn, new_turn_id
from app.upstream.messages import Kind, announced, typed
from app.upstream.protocol import Earlier, Leading, Outcome, TurnInput
from app.upstream.references import ORCHESTRATION
from muster.models.usage import Usage


@dataclass(frozen=True, slots=True)
class TeamTurn:
    """A message for one member of a team."""

    team: Team
    agent: str
    message: str
    leads: bool
    model: str | None = None
    stop_skills: Sequence[str] = ()
    wait_for_team: bool = True
    has_room: Callable[[Usage], bool] = lambda spent: True


@dataclass(frozen=True, slots=True)
class InRun:
    """What a turn has besides, where it is part of a run."""

    hold: Hold
    row: Row[Any] | None = None
    """As an earlier attempt left it, unfinished."""


class Router:
    def __init__(
        self, settings: Settings, assembly: Assembly, runner: Runner, exchanges: Exchanges, notices: Notices
    ) -> None:
        self._limits = settings.limits
        self._wording = wording.WORDING[settings.language]
        self._leading = Leading(settings.skills[ORCHESTRATION], DISPATCH_TOOL)
        self._assembly = assembly
        self._runner = runner
        self._exchanges = exchanges
        self._notices = notices

    async def start(self, caller: Caller, asked: TeamTurn) -> Turn:
        """The turn, once it has a stream."""
        return await self._runner.start(await self.order(caller, asked, new_turn_id()))

    async def order(self, caller: Caller, asked: TeamTurn, turn_id: str, in_run: InRun | None = None) -> Order:
        """The turn, ready for the runner. Every thread in the map must be the caller's."""
        team, row = asked.team, in_run.row if in_run else None
        check_size(len(team.threads), self._limits.team_agents)
        agent = team.member(asked.agent)
        threads = await self._exchanges.upstream.threads.get(caller, team.threads.values())
        thread_id = team.threads[agent]
        given = TurnInput(
            turn_id,
            thread_id,
            name_key(agent),
            [typed(f"{turn_id}-message", asked.message)],
            asked.model,
            frozenset(map(name_key, asked.stop_skills)),
            sends_values=in_run is None,
            has_room=asked.has_room,
            earlier=Earlier(row.upstream_run_id) if row and row.state == State.RUNNING else None,
        )
        others = team.threads_without(agent)
        order = partial(Order, turn_id, caller, thread_id, agent, audience=others, hold=in_run.hold if in_run else None)
        if not asked.leads:
            leaders = [other for other in others if is_leaders(threads[other])]
            report = Report(task=asked.message, thread_ids=leaders or others)
            return order(Part.SPECIALIST, partial(self._work, asked, given), asked.message, report=report)

        await self._assembly.ensure_briefed(caller, team, agent)
        given = replace(given, model=given.model or chosen_model(threads[thread_id]), leading=self._leading)
        return order(
            Part.LEADER, partial(self._lead, asked, given, row), asked.message, others if asked.wait_for_team else ()
        )

    def announcement(
        self, caller: Caller, team: Team, leader: str, turn_id: str, dispatches: Sequence[Dispatch]
    ) -> Callable[[Connection], None]:
        """Posts the notices of a leader's dispatches. In a run, the leader's turn leaves that undone."""
        notices = self._notices.dispatches(turn_id, team, leader, dispatches)
        return partial(self._notices.post, owner=caller.id, notices=notices)

    def report_undone(
        self, db: Connection, caller: Caller, thread_id: str, turn_id: str, undone: Sequence[Dispatch], why: Exception
    ) -> None:
        """Tell the leader on that thread that its turn's dispatches will not be carried out."""
        notices = [
            self._notices.failure(f"{turn_id}-{number}", agent, Report(task=task, thread_ids=[thread_id]), why)
            for number, (agent, task) in enumerate(undone)
        ]
        self._notices.post(db, caller.id, notices)

    async def _work(self, asked: TeamTurn, given: TurnInput, turn: Turn) -> Ending:
        agent = turn.order.agent
        outcome = await self._exchanges.run(turn, given)
        status = self._wording.of(outcome).status.format(agent=agent, task=asked.message, skill=outcome.stopped_on)
        result = self._notices.result(given.id, asked.team, agent, asked.message, outcome)
        return Ending(outcome.messages, outcome.closing_frames, [result], _last_frame(status, outcome), _text(outcome))

    async def _lead(self, asked: TeamTurn, given: TurnInput, row: Row[Any] | None, turn: Turn) -> Ending:
        team, leader = asked.team, turn.order.agent
        if row and row.progress:  # An earlier attempt had got as far as the correction.
            turn.charged = Usage(**row.usage)
            outcome, dispatches = await self._correct(turn, given, team, row.progress["problem"])
        else:
            outcome = await self._ask_leader(asked, given, turn)
            try:
                dispatches = self._dispatches(outcome, team, leader)
            except BadDispatch as problem:
                await self._exchanges.keep(turn, outcome, str(problem))
                outcome, dispatches = await self._correct(turn, replace(given, earlier=None), team, str(problem))
        notices = [] if turn.order.hold else self._notices.dispatches(given.id, team, leader, dispatches)
        status = [list(dispatch) for dispatch in dispatches]
        return Ending(outcome.messages, outcome.closing_frames, notices, _last_frame(status, outcome), _text(outcome))

    async def _ask_leader(self, asked: TeamTurn, given: TurnInput, turn: Turn) -> Outcome:
        team, leader = asked.team, turn.order.agent
        if await self._exchanges.database.read(turns.all_reported, given.thread_id, team.threads_without(leader)):
            # Without this, small models meet their results by handing the same tasks out again.
            reminder = announced(f"{given.id}-reminder", wording.ALL_REPORTED, Kind.REMINDER, leader)
            given = replace(given, messages=[reminder, *given.messages])
        outcome = await self._exchanges.run(turn, given, [self._notices.request(given.id, team, leader, asked.message)])
        if outcome.summarised:
            await self._assembly.forget_briefing(given.thread_id)
        return outcome

    async def _correct(self, turn: Turn, given: TurnInput, team: Team, problem: str) -> tuple[Outcome, list[Dispatch]]:
        """The leader's one more try at a dispatch that could not be used."""
        leader = turn.order.agent
        text = wording.correction(problem, team.without(leader))
        correction = announced(f"{given.id}-correction", text, Kind.CORRECTION, leader)
        second = await self._exchanges.run(turn, replace(given, id=f"{given.id}-corrected", messages=[correction]))
        try:
            return second, self._dispatches(second, team, leader)
        except BadDispatch as again:
            raise UpstreamError(
                f"The leader's dispatch could not be used, also after a correction: {again}. "
                "Ask again, or give it a stronger model.",
                phrase="invalid dispatch",
            ) from None

    def _dispatches(self, outcome: Outcome, team: Team, leader: str) -> list[Dispatch]:
        return read_dispatches(outcome.messages, team.without(leader), self._limits.plan_tasks)


def _text(outcome: Outcome) -> str:
    return outcome.question or outcome.text


def _last_frame(status: object, outcome: Outcome) -> dict[str, Any]:
    marks = {"stopped_on": outcome.stopped_on, "truncated": outcome.truncated, "question": outcome.question}
    return {"status": status} | {name: mark for name, mark in marks.items() if mark}
