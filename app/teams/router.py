"""A team's turns: what the leader and a specialist each do with theirs, and whom they tell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from app.auth.caller import Caller
from app.errors import UpstreamError
from app.settings import Settings, name_key
from app.store import turns
from app.store.turns import Part
from app.teams import wording
from app.teams.assembly import Assembly
from app.teams.dispatch import DISPATCH_TOOL, BadDispatch, Dispatch, read_dispatches
from app.teams.exchange import Exchanges
from app.teams.notices import Notices, Report
from app.teams.runner import Runner
from app.teams.team import Team, check_size
from app.teams.turn import Ending, Order, Turn, new_turn_id
from app.upstream.messages import Kind, announced, typed
from app.upstream.protocol import Leading, Outcome, Thread, TurnInput
from app.upstream.references import ORCHESTRATION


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

    async def start(self, caller: Caller, asked: TeamTurn, turn_id: str | None = None) -> Turn:
        """The turn, once it has a stream. Every thread in the map must be the caller's."""
        team = asked.team
        check_size(len(team.threads), self._limits.team_agents)
        agent = team.member(asked.agent)
        threads = await self._exchanges.upstream.threads.get(caller, team.threads.values())
        turn_id, thread_id = turn_id or new_turn_id(), team.threads[agent]
        given = TurnInput(
            turn_id,
            thread_id,
            name_key(agent),
            [typed(f"{turn_id}-message", asked.message)],
            asked.model,
            frozenset(map(name_key, asked.stop_skills)),
        )
        others = team.threads_without(agent)
        order = partial(Order, turn_id, caller, thread_id, agent, audience=others)
        if not asked.leads:
            leaders = [other for other in others if threads[other].metadata.get("team_role") == "leader"]
            report = Report(task=asked.message, thread_ids=leaders or others)
            return await self._runner.start(order(Part.SPECIALIST, partial(self._work, asked, given), report=report))

        await self._assembly.ensure_briefed(caller, team, agent)
        given = replace(given, model=given.model or _chosen_model(threads[thread_id]), leading=self._leading)
        waits_for = others if asked.wait_for_team else ()
        return await self._runner.start(order(Part.LEADER, partial(self._lead, asked, given), waits_for))

    async def _work(self, asked: TeamTurn, given: TurnInput, turn: Turn) -> Ending:
        agent = turn.order.agent
        outcome = await self._exchanges.run(turn, given)
        status = self._wording.of(outcome).status.format(agent=agent, task=asked.message, skill=outcome.stopped_on)
        result = self._notices.result(given.id, asked.team, agent, asked.message, outcome)
        return Ending(outcome.messages, outcome.closing_frames, [result], _last_frame(status, outcome))

    async def _lead(self, asked: TeamTurn, given: TurnInput, turn: Turn) -> Ending:
        team, leader = asked.team, turn.order.agent
        if await self._exchanges.database.read(turns.all_reported, given.thread_id, team.threads_without(leader)):
            # Without this, small models meet their results by handing the same tasks out again.
            reminder = announced(f"{given.id}-reminder", wording.ALL_REPORTED, Kind.REMINDER, leader)
            given = replace(given, messages=[reminder, *given.messages])
        outcome = await self._exchanges.run(turn, given, [self._notices.request(given.id, team, leader, asked.message)])
        if outcome.summarised:
            await self._assembly.forget_briefing(given.thread_id)
        try:
            dispatches = self._dispatches(outcome, team, leader)
        except BadDispatch as problem:
            outcome, dispatches = await self._correct(turn, given, team, outcome, problem)
        notices = self._notices.dispatches(given.id, team, leader, dispatches)
        status = [list(dispatch) for dispatch in dispatches]
        return Ending(outcome.messages, outcome.closing_frames, notices, _last_frame(status, outcome))

    async def _correct(
        self, turn: Turn, given: TurnInput, team: Team, first: Outcome, problem: BadDispatch
    ) -> tuple[Outcome, list[Dispatch]]:
        """The leader's one more try at a dispatch that could not be used."""
        leader = turn.order.agent
        await self._exchanges.keep(turn, first)
        text = wording.correction(str(problem), team.without(leader))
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


def _chosen_model(thread: Thread) -> str | None:
    """The model that `/init` chose for this leader's thread."""
    model = thread.metadata.get("model")
    return model if isinstance(model, str) and thread.metadata.get("team_role") == "leader" else None


def _last_frame(status: object, outcome: Outcome) -> dict[str, Any]:
    marks = {"stopped_on": outcome.stopped_on, "truncated": outcome.truncated, "question": outcome.question}
    return {"status": status} | {name: mark for name, mark in marks.items() if mark}
