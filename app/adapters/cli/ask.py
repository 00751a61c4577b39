"""`muster ask`."""

import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from app.adapters.cli.displays import Display, JsonDisplay, PlainDisplay, TerminalDisplay
from app.teams.job import Gateway, Job
from muster.exceptions import DSMAError


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    agent_names: Sequence[str]
    model: str | None
    max_rounds: int


async def ask_team(opening: AbstractAsyncContextManager[Gateway], question: Question, *, as_json: bool) -> bool:
    """Run the job and show it. False where it ended without an answer."""
    display: Display = JsonDisplay() if as_json else TerminalDisplay() if sys.stdout.isatty() else PlainDisplay()
    job = Job(display, question.model)
    failure = None
    try:
        async with opening as gateway:
            with display:
                await job.run(gateway, question.text, question.agent_names, question.max_rounds)
    except DSMAError as error:
        failure = str(error)
    display.conclude(job, failure)
    return failure is None
