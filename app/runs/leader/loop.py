"""The leader, then all its dispatches at once, then the leader again, until it answers."""

from itertools import count

from app.runs.attempt import Attempt
from app.runs.events import PlanDecided, TurnFailed, TurnFinished
from app.runs.leader.reserve import is_near_its_end
from app.runs.leader.turns import LeaderTurns
from app.runs.story import Story, TurnStory
from app.runs.views import Conclusion, PlannedTask, StopReason
from app.store.runs import Status
from app.teams import wording


async def lead(attempt: Attempt, turns: LeaderTurns) -> Conclusion:
    story, terms = attempt.story, attempt.terms
    await turns.catch_up()
    done: list[set[PlannedTask]] = []
    told, asks_again = [terms.message], False
    stop: StopReason | None = None
    for number in count(1):
        stop = stop or turns.next_stop_reason()
        closing = [wording.LAST_CALL] if stop else [wording.ASK_AGAIN] if asks_again else []
        leader = await turns.lead("\n\n".join([*told, *closing]), stop)
        if stop or not (isinstance(leader.end, TurnFinished) and leader.end.dispatches):
            break
        plan, told = leader.end.dispatches, []
        if set(plan) in done:
            stop = "repeated"
        elif number not in story.plans and is_near_its_end(story):
            stop = "budget"
        else:
            decided = await attempt.propose(number, plan, terms.agent_names)
            told, asks_again = _news_of(decided, plan), decided.decision == "approve"
            work = await turns.hand_out(leader, decided.dispatches)
            # Trying a failed task again is no repeat.
            if all(isinstance(turn.end, TurnFinished) for turn in work):
                done.append(set(decided.dispatches))
            stop = "max_rounds" if number == terms.max_rounds else None
    return _conclusion(story, leader, stop)


def _news_of(decided: PlanDecided, plan: list[PlannedTask]) -> list[str]:
    """What the leader must know of a decision."""
    feedback = [wording.FEEDBACK.format(feedback=decided.feedback)] if decided.feedback else []
    if decided.decision == "reject":
        return [wording.REJECTED, *feedback]
    tasks = "\n".join(f"- {task.agent}: {task.task}" for task in decided.dispatches)
    return feedback if decided.dispatches == plan else [wording.EDITED.format(tasks=tasks), *feedback]


def _conclusion(story: Story, leader: TurnStory, stop: StopReason | None) -> Conclusion:
    end = leader.end
    assert end
    if isinstance(end, TurnFailed):
        return Conclusion(status=Status.FAILED, stop_reason=stop, error=end.error, detail=end.detail)
    if end.dispatches:
        detail = "The leader handed out tasks in its last call, and gave no answer. Continue with its thread_ids."
        return Conclusion(status=Status.FAILED, stop_reason=stop, error="no answer", detail=detail)
    return Conclusion(
        status=Status.SUCCEEDED, stop_reason=stop or "answered", final=end.text, warnings=_cautions(story)
    )


def _cautions(story: Story) -> list[str]:
    cautions = []
    for turn in story.turns.values():
        name = turn.start.agent
        if isinstance(turn.end, TurnFailed):
            cautions.append(f"A task of {name} was not done: {turn.end.error}.")
        elif turn.end and turn.end.truncated:
            cautions.append(f"A reply of {name} ends at its model's length limit.")
        elif turn.end and turn.end.question:
            cautions.append(f"A reply of {name} is a question.")
        if story.terms.budget.max_cost and turn.usage.total_tokens and not turn.usage.cost:
            cautions.append(f"max_cost does not count {name}, whose model has no price.")
    return list(dict.fromkeys(cautions))
