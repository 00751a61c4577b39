"""The leader strategy: a leader hands out tasks and specialists do them in parallel, until the leader answers.

Every agent has a thread, which receives notices of what the others do.
"""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import count
from typing import Any, Literal, cast

from muster.agents.skills import BUNDLED_SKILLS, read_skills
from muster.exceptions import StrategyError
from muster.messages import ORCHESTRATION
from muster.run.budget import NO_RESERVE, BudgetReserve, RunLimits, over_budget
from muster.run.context import Response
from muster.run.events import TASK, PlanDecided, TurnFailed, TurnFinished
from muster.run.state import numbered
from muster.run.turn import TurnSpec
from muster.run.views import PlannedTask, StopReason
from muster.strategies.strategy import (
    Rounds,
    Run,
    Strategy,
    Verdict,
    check_names,
    check_rounds,
    chosen,
    gather_in_order,
)
from muster.teams import notices
from muster.teams.dispatch import Dispatch
from muster.teams.messages import as_type, user_message
from muster.teams.turns import MemoryThreads, TeamThreads, TeamTurn

LEADER = "leader"
DEFAULT_LEADER = "main-agent"
_RESERVE_SHARE = 0.2


class Leader(Strategy):
    """Has `leader` hand out up to `max_rounds` plans, and then answer. `language` is that of the notices."""

    name = LEADER
    reads_memory = True

    leader: str | None = None
    max_rounds: Rounds | None = None
    language: Literal["zh", "en"] = "en"

    def check(self, team: Collection[str], limits: RunLimits) -> None:
        check_names("leader", [self.leader], team)
        check_rounds(self.max_rounds or 1, limits, "max_rounds")
        if len(team) < 2:
            raise StrategyError("The strategy leader needs at least one specialist besides the leader.")

    async def play(self, run: Run) -> Verdict:
        threads = run.threads or await self._memory_threads(run)
        last_round = self.max_rounds or min(run.max_plans, run.limits.rounds)
        asked = TeamTurn(threads.leader, run.prompt, leads=True)
        done: list[set[PlannedTask]] = []
        stop: StopReason | None = None
        for number in count(1):
            lead_response = await _lead(run, threads, asked, number, stop)
            while run.missed_steering(lead_response):
                again = TeamTurn(threads.leader, "", leads=True, note=notices.OVERTAKEN)
                lead_response = await _lead(run, threads, again, number, lead_response.turn.start.stop_reason)
            stop, end = lead_response.turn.start.stop_reason, lead_response.turn.end
            if stop or not (isinstance(end, TurnFinished) and end.dispatches):
                break

            asked = TeamTurn(threads.leader, "", leads=True)
            if set(end.dispatches) in done:
                stop = "repeated"
            elif number not in run.context.journal.state.plans and _limit_near(run):
                stop = "budget"
            else:
                decided = await run.propose(number, end.dispatches, threads.specialists)
                work = await _hand_out(run, threads, decided.dispatches, number)
                asked = _after_plan(asked, decided, end.dispatches, work)
                # Trying a failed task again is no repeat.
                if not any(response.error for response in work):
                    done.append(set(decided.dispatches))
                stop = "max_rounds" if number == last_round else None
        return _verdict(run, lead_response, stop)._replace(ask_again=partial(_revise, run, threads))

    async def _memory_threads(self, run: Run) -> TeamThreads:
        if not run.context.journal.state.leads and (limit := run.context.budget.limit_reached(NO_RESERVE)):
            raise over_budget(limit, f"The budget is spent: {limit} leaves the leader no call. Raise it.")
        leader = chosen(self.leader, LEADER if LEADER in run.team else DEFAULT_LEADER, run.team)
        history = (
            user_message(f"said-{place}", str(said["content"])) | {"type": as_type(said["role"])}
            for place, said in enumerate(run.transcript.to_chat()[:-1])
        )
        skill, words = await asyncio.to_thread(_leader_skill), notices.WORDING[self.language]
        return MemoryThreads(run.context, run.team, leader, history, words, skill, run.limits.plan_tasks)


@cache
def _leader_skill() -> str:
    return read_skills(BUNDLED_SKILLS)[ORCHESTRATION].body


async def _lead(run: Run, threads: TeamThreads, asked: TeamTurn, number: int, stop: StopReason | None) -> Response:
    """Take the leader's turn in round `number`. It is the last if `stop` is given or the budget is nearly spent."""
    spec = TurnSpec(
        threads.leader, "", "lead", number, reserve=None, output_schema=run.output.schema if run.output else None
    )
    if begun := run.context.journal.state.find(run.context.next_key(spec)):
        # Keep the recorded values, as more has been spent since the turn began.
        stop, limit = begun.start.stop_reason, begun.start.limit
    else:
        limit = _limit_near(run) if stop in (None, "budget") else None
        stop = "budget" if limit else stop
    if run.output:
        typed_form = notices.TYPED_LAST_CALL if stop else notices.TYPED_LEAD
        asked = replace(asked, instruction=typed_form.format(format=run.output.format))
    elif stop:
        asked = replace(asked, instruction=notices.LAST_CALL)
    shown = "\n\n".join(filter(None, (asked.message, asked.note, asked.instruction)))
    response = await threads.take_turn(replace(spec, message=shown, stop_reason=stop, limit=limit), asked)

    tasks = response.turn.end.dispatches if isinstance(response.turn.end, TurnFinished) else []
    record = {"round": number, "kind": "lead", "agent": threads.leader, "response": response.value}
    run.record(record | {"dispatches": [task.model_dump() for task in tasks]}, [response], remember=not tasks)
    return response


async def _revise(run: Run, threads: TeamThreads, request: str, labels: Mapping[str, Any]) -> Response:
    spec = TurnSpec(
        threads.leader, request, reserve=None, output_schema=run.output.schema if run.output else None, **labels
    )
    is_new = not run.context.journal.state.find(run.context.next_key(spec))
    if is_new and not spec.offers_tools and (limit := run.context.budget.limit_reached(NO_RESERVE)):
        raise over_budget(limit, f"The answer breaks output_schema, and {limit} leaves no call to correct it.")
    response = await threads.take_turn(spec, TeamTurn(threads.leader, "", leads=True, note=request))
    if isinstance(end := response.turn.end, TurnFinished) and end.dispatches:
        return replace(response, value={"error": "It handed out tasks when it was asked for its answer."})
    return response


async def _hand_out(run: Run, threads: TeamThreads, tasks: list[PlannedTask], number: int) -> list[Response]:
    """Announce a plan's tasks, and run them. They are not announced earlier, as not every plan is carried out."""
    if not tasks:
        return []
    if not run.context.journal.state.tasks_of(number):
        threads.announce(number, [Dispatch(task.agent, task.task) for task in tasks])
    reserve = _reserve(run)
    work = await gather_in_order(
        threads.take_turn(
            TurnSpec(task.agent, task.task, TASK, number, task_id, reserve),
            TeamTurn(task.agent, task.task, leads=False),
        )
        for task_id, task in numbered(tasks)
    )
    results = [task.model_dump() | {"response": response.value} for task, response in zip(tasks, work, strict=True)]
    run.record({"round": number, "kind": "work", "tasks": results}, work, remember=False)
    ends = (response.turn.end for response in work)
    run.warnings += (f"A task of {end.agent} was not done: {end.error}." for end in ends if isinstance(end, TurnFailed))
    return work


def _after_plan(asked: TeamTurn, decided: PlanDecided, plan: list[PlannedTask], work: list[Response]) -> TeamTurn:
    """Add what the leader must know of a decision to its next turn."""
    notes = [notices.FEEDBACK.format(feedback=decided.feedback)] if decided.feedback else []
    if decided.decision == "reject":
        notes.insert(0, notices.REJECTED)
    elif decided.dispatches != plan:
        notes.insert(
            0, notices.EDITED.format(tasks="\n".join(f"- {each.agent}: {each.task}" for each in decided.dispatches))
        )
    return replace(
        asked,
        all_reported=bool(work) and not any(response.turn.start.refused for response in work),
        note="\n\n".join(notes),
        feedback=decided.feedback or "",
        instruction=notices.ASK_AGAIN if work else "",
    )


def _verdict(run: Run, lead_response: Response, stop: StopReason | None) -> Verdict:
    if isinstance(end := lead_response.turn.end, TurnFailed):
        return Verdict(str(lead_response.value), end.detail, stop_reason=stop, error=end.error)
    if cast(TurnFinished, end).dispatches:
        remedy = " Continue with its thread_ids." if run.threads else ""
        failure = f"The leader handed out tasks in its last call, and gave no answer.{remedy}"
        return Verdict(str(lead_response.value), failure, stop_reason=stop, error="no answer")
    return Verdict.by(lead_response, "It led the team.")._replace(stop_reason=stop)


def _reserve(run: Run) -> BudgetReserve:
    """Return the budget to keep back for the leader's last call.

    That is a fifth of the time, and of tokens and cost a fifth or the leader's costliest turn, whichever is more.
    """
    context = run.context
    usages = [turn.usage for turn in context.journal.state.turns.values() if turn.start.leads]
    tokens = max([(context.budget.max_tokens or 0) * _RESERVE_SHARE, *(usage.total_tokens for usage in usages)])
    cost = max([(context.budget.max_cost or 0) * _RESERVE_SHARE, *(usage.cost for usage in usages)])
    return BudgetReserve(1, tokens, cost, (context.max_seconds or 0) * _RESERVE_SHARE)


def _limit_near(run: Run) -> str | None:
    """Return the name of a limit of which only the reserve is left, or None."""
    reserve = _reserve(run)
    return "max_seconds" if run.context.seconds_left(reserve) <= 0 else run.context.budget.limit_reached(reserve)
