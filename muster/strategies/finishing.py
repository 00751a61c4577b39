"""What follows any strategy: its answer is written again until it heeds all the user's messages, and its schema."""

from itertools import count
from typing import Any

from muster.json_schema import Unverifiable
from muster.plain_json import as_json
from muster.run.events import INVALID_OUTPUT, REVISION
from muster.strategies.output import InvalidOutput
from muster.strategies.strategy import Run, Strategy, Verdict
from muster.teams.notices import list_of_calls
from muster.teams.wording import WORDING

MAX_CORRECTIONS = 2
_DRAFT = "The answer so far:\n{answer}"
_STEERED = "The user has added a message since this answer was written. Write the whole answer again, heeding it."
_MADE = "The team has made these tool calls already. Do not repeat them:"
_CORRECTION = "That answer cannot be used. {problem}\nCorrect it, and keep its facts as they are. {format}"


async def run_to_completion(strategy: Strategy, run: Run) -> Verdict:
    """Play `strategy`, and return a verdict that the run can end with."""
    verdict, corrections = await strategy.play(run), 0
    for number in count(1):
        if verdict.failure:
            break
        problem = None
        if run.output:
            try:
                output, final = await run.output.read(_reply_in(verdict))
                verdict = verdict._replace(final=final, output=output)
            except InvalidOutput as invalid:
                problem = str(invalid)
            except Unverifiable as error:
                return _invalid(verdict, str(error))
        # Last, as the run must end with no `await` after this.
        if any(each.heard < len(run.context.journal.state.steering) for each in verdict.given_by):
            verdict = await _revised(run, verdict, _STEERED, number, corrects=False)
        elif not (problem and run.output):
            break
        elif corrections == MAX_CORRECTIONS:
            return _invalid(
                verdict, f"The answer breaks output_schema, also after {corrections} corrections. {problem}"
            )
        else:
            request, corrections = _CORRECTION.format(problem=problem, format=run.output.format), corrections + 1
            verdict = await _revised(run, verdict, request, number, corrects=True)
    return verdict


def _reply_in(verdict: Verdict) -> str:
    """A handler may return the value itself."""
    values = [each.value for each in verdict.given_by]
    return as_json(values[0]).decode() if len(values) == 1 and not isinstance(values[0], str) else verdict.final


async def _revised(run: Run, verdict: Verdict, request: str, number: int, *, corrects: bool) -> Verdict:
    labels: dict[str, Any] = {"part": REVISION, "round": number, "offers_tools": not corrects}
    if verdict.ask_again:
        response = await verdict.ask_again(request, labels)
    else:
        made = [] if corrects else _calls_made(run)
        message, context = run.cut(_DRAFT.format(answer=verdict.final), *made, request)
        response = await run.ask(verdict.given_by[0].agent, message, context, final=True, **labels)
    run.record({"step": REVISION, "agent": response.agent, "response": response.value}, [response])
    revised = Verdict.by(response, "It wrote the team's answers as one.")
    is_same_agent = verdict.winner and verdict.winner.agent and not revised.failure
    winner = verdict.winner if is_same_agent else revised.winner
    return revised._replace(winner=winner, stop_reason=verdict.stop_reason, ask_again=verdict.ask_again)


def _calls_made(run: Run) -> list[str]:
    """A fresh turn has its agent's tools, and would otherwise know nothing of what they have done."""
    turns = run.context.journal.state.turns.values()
    calls = [(call.tool, call.arguments, call.result) for turn in turns for call in turn.tool_calls]
    return [_MADE + list_of_calls(WORDING["en"], calls)] if calls else []


def _invalid(verdict: Verdict, failure: str) -> Verdict:
    return Verdict(verdict.final, failure, error=INVALID_OUTPUT)
