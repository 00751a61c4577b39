"""Replaces the oldest jobs of a conversation with a summary, once they no longer fit into a model's window."""

import asyncio
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from muster.agents.backend import Aside
from muster.agents.window import shortened
from muster.exceptions import AgentError, ProviderError
from muster.messages import Message, TrimPriority
from muster.run.turn import ProviderOutage, Turn
from muster.teams import prompts
from muster.teams.jobs import Job
from muster.teams.messages import text_of
from muster.teams.recall import in_brief
from muster.usage import estimate_tokens

_NOTES_SHARE, _WORDS_SHARE = 0.1, 0.15
"""Of a prompt's room: for the model's notes, and for the user's own words beside them."""
_MAX_NOTES_TOKENS = 2000
_MAX_CALLS = 6
"""For one summary. Of a longer backlog the model reads the start and the end."""
_CHARS_READ = ((1500, 1200), (600, 400), (200, 0))
"""How much the model reads of each job's answer, and of its results together: the most that those calls allow."""


@dataclass(frozen=True, slots=True)
class Summary:
    """Stands for the first `jobs` jobs of a conversation."""

    jobs: int
    notes: str
    """What a model has written."""
    words: str
    """The user's own messages, as many as there is room for, quoted."""
    last_id: str
    """The id of the last answer that it covers."""
    digest: str

    def covers(self, jobs: Sequence[Job]) -> bool:
        """Whether it is of these jobs. A chat sends its history anew with each question, under new ids."""
        covered = jobs[: self.jobs]
        return len(covered) == self.jobs and (_last_id(covered) == self.last_id or digest_of(covered) == self.digest)

    def messages(self) -> list[Message]:
        notes = prompts.quoted(prompts.SUMMARY.format(jobs=self.jobs), self.notes)
        kept = [Message.of("user", self.words, keep=TrimPriority.LAST)]
        return [*kept, Message.of("user", notes, keep=TrimPriority.IN_PART)] if self.notes else kept


class Summaries(Protocol):
    """Keeps summaries for later turns. Agents whose models have the same window share them."""

    async def find(self, opening: str, window: int) -> Sequence[Summary]:
        """Return some that may be of this conversation. `opening` is the digest of its first job."""

    async def keep(self, opening: str, window: int, summary: Summary) -> None: ...


class MemorySummaries:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, int], Summary] = {}

    async def find(self, opening: str, window: int) -> Sequence[Summary]:
        return [latest] if (latest := self._latest.get((opening, window))) else []

    async def keep(self, opening: str, window: int, summary: Summary) -> None:
        self._latest[opening, window] = summary


def digest_of(jobs: Sequence[Job]) -> str:
    said = (text for job in jobs for text in (*job.users_words, text_of(job.answer) if job.answer else ""))
    return hashlib.sha256("\0".join(said).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class Summariser:
    """Finds and writes the summaries for one turn. `room` is the tokens that its prompt has for messages."""

    store: Summaries
    window: int
    room: int
    ask: Aside
    turn: Turn

    async def find(self, jobs: Sequence[Job]) -> Summary | None:
        """Return a summary of the first of these jobs, if there is one."""
        found = await self.store.find(digest_of(jobs[:1]), self.window)
        return next((summary for summary in found if summary.covers(jobs)), None)

    async def write(self, jobs: Sequence[Job], earlier: Summary | None) -> Summary:
        """Return a summary of all these jobs, which builds on an earlier one. Each model call is a step of the turn.

        Where the model fails or the budget is spent, the turn goes on with the user's words and a warning.
        """
        words = _users_words(jobs, int(self.room * _WORDS_SHARE))
        summary = Summary(len(jobs), earlier.notes if earlier else "", words, _last_id(jobs), digest_of(jobs))
        try:
            summary = replace(summary, notes=await self._notes(jobs, earlier.jobs if earlier else 0, summary.notes))
        except ProviderOutage:
            raise
        except (ProviderError, AgentError) as error:
            self.turn.warnings.append(f"{self.turn.spec.agent} went without a summary of earlier jobs. {error}")
            return summary
        await self.turn.summarised(len(jobs))
        await self.store.keep(digest_of(jobs[:1]), self.window, summary)
        return summary

    async def _notes(self, jobs: Sequence[Job], covered: int, notes: str) -> str:
        turn, most = self.turn, min(int(self.room * _NOTES_SHARE), _MAX_NOTES_TOKENS)
        request = Message.of("user", prompts.SUMMARISE_NOW.format(words=max(most // 3, 20)), keep=TrimPriority.ALWAYS)
        first, *others = await asyncio.to_thread(_to_read, jobs, covered, self.room - 2 * most)
        if len(others) >= _MAX_CALLS:
            turn.warnings.append("The conversation was too long to summarise whole, so its middle was left out.")
        for number, batch in enumerate([first, *others[1 - _MAX_CALLS :]]):
            step = f"summary/{len(jobs)}/{number}"
            if step not in turn.steps and (turn.limit_reached() or turn.spec.stop_reason == "budget"):
                raise AgentError("The budget has no room for one.")
            so_far = (
                [Message.of("user", prompts.quoted("Your notes so far", notes), keep=TrimPriority.ALWAYS)]
                if notes
                else []
            )
            write = partial(self.ask, prompts.SUMMARISE, [*so_far, *batch, request])
            notes = shortened(await turn.run.step(turn.key, step, write), most)
        return notes


def _to_read(jobs: Sequence[Job], start: int, room: int) -> list[list[Message]]:
    """Return the jobs from `start` on, in a batch for each call. The user's words are always whole."""
    for chars in _CHARS_READ:
        if len(batches := list(_batches(jobs, start, room, chars))) <= _MAX_CALLS:
            break
    return batches


def _batches(jobs: Sequence[Job], start: int, room: int, chars: tuple[int, int]) -> Iterator[list[Message]]:
    batch: list[Message] = []
    left = room
    for number, job in enumerate(jobs[start:], start + 1):
        shown = in_brief(job, number, *chars)
        size = sum(estimate_tokens(message.text) for message in shown)
        if batch and size > left:
            yield batch
            batch, left = [], room
        batch, left = batch + shown, left - size
    yield batch


def _users_words(jobs: Sequence[Job], room: int) -> str:
    """The first message comes first, as it tends to hold the goal and its constraints. Then the latest do."""
    said = [(number, words) for number, job in enumerate(jobs, 1) for words in job.users_words]
    is_crowded = sum(estimate_tokens(words) for _, words in said) > room
    kept: dict[int, str] = {}
    left = room
    for at in [0, *range(len(said) - 1, 0, -1)] if said else ():
        number, words = said[at]
        words = shortened(words, room // (4 if at else 2)) if is_crowded else words
        shown = prompts.quoted(prompts.USER, words, number)
        if (left := left - estimate_tokens(shown)) < 0 and at:
            break
        kept[at] = shown
    if missing := len(said) - len(kept):
        kept[1] = prompts.LEFT_OUT.format(count=missing)
    return "\n\n".join(kept[at] for at in sorted(kept))


def _last_id(jobs: Sequence[Job]) -> str:
    return str(answer["id"]) if (answer := jobs[-1].answer) else ""
