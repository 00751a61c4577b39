"""Shows earlier jobs to a model: in brief, in full when it asks, and as a summary once they no longer fit."""

import asyncio
import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

from muster.agents.backend import Aside
from muster.agents.context_window import shortened
from muster.exceptions import AgentError, ProviderError
from muster.files.store import words_of
from muster.messages import Message, Tool, TrimPriority
from muster.run.turn import ProviderOutage, Turn
from muster.teams import prompts
from muster.teams.jobs import READ_EARLIER, Job
from muster.teams.messages import text_of
from muster.teams.notices import WORDING, list_of_calls
from muster.tools.toolbox import AvailableTool, ToolFailed
from muster.usage import estimate_tokens
from muster.validation import name_key

_EXCERPT_CHARS = range(80, 201)
"""The length of a result's excerpt, from the shortest that is useful to the longest that is shown."""
_CALLS_LISTED = 10
_MATCHES_SHOWN = 5
_MAX_SEARCHED_CHARS = 4 * 2**20
"""How much of the latest text is searched. An older job can still be read by its number."""

_READ_EARLIER_TOOL = Tool(
    READ_EARLIER,
    "Read earlier jobs of this conversation in full. Use it before you quote or build on text that is shortened.",
    {
        "type": "object",
        "properties": {
            "job": {"type": "integer", "description": "From 1."},
            "agent": {"type": "string", "description": "Only its results."},
            "query": {"type": "string", "description": "Words to look for, if you do not know the job."},
            "offset": {"type": "integer"},
        },
    },
)

_NOTES_SHARE, _WORDS_SHARE = 0.1, 0.15
"""The shares of a prompt for a summary: for the model's notes, and for the user's own words."""
_MAX_NOTES_TOKENS = 2000
_MAX_CALLS = 6
"""The most model calls for one summary. Of a longer backlog, the model reads only the start and the end."""
_CHARS_READ = ((1500, 1200), (600, 400), (200, 0))
"""Characters that the model reads of each job's answer and results. The first pair that fits `_MAX_CALLS` is used."""


def in_brief(job: Job, number: int, answer_chars: int | None, result_chars: int) -> list[Message]:
    """Return a job in brief: the user's words in full, and the start of the rest. Its results share `result_chars`."""
    shown = [
        Message.of("user", prompts.quoted(prompts.USER, words, number), keep=TrimPriority.LAST)
        for words in job.users_words
    ]
    reports, lines, unshown = job.reports, list[str](), list[str]()
    each = min(result_chars // (len(reports) or 1), _EXCERPT_CHARS[-1])
    for report in reports:
        if each in _EXCERPT_CHARS or len(report.text) <= each:
            lines.append(prompts.result(report, number, each))
        else:
            unshown.append(f"{report.agent} (failed)" if report.status == "failed" else report.agent)
    if unshown:
        agents = ", ".join(dict.fromkeys(unshown))
        lines.append(prompts.ALSO_REPORTED.format(job=number, agents=agents))
    shown += [Message.of("user", "\n\n".join(lines), keep=TrimPriority.DROP_FIRST)] if lines else []
    if calls := job.tool_calls:
        listed = list_of_calls(WORDING["en"], calls, _CALLS_LISTED).lstrip()
        shown.append(Message.of("user", prompts.quoted(prompts.TOOL_CALLS, listed, number)))
    if job.answer:
        answer = prompts.quoted(prompts.ANSWER, text_of(job.answer), number, answer_chars)
        shown.append(Message.of("user", answer, keep=TrimPriority.DROP_FIRST if answer_chars else TrimPriority.SHORTEN))
    return shown


class Passage(NamedTuple):
    """One whole message of a job, quoted."""

    job: int
    agent: str
    """The specialist whose result it is, if it is one."""
    text: str


@dataclass(frozen=True, slots=True)
class Archive:
    """Reads and searches earlier jobs in full. The work grows with the conversation, so it runs off the event loop."""

    jobs: Sequence[Job]

    def tool(self, page_chars: int) -> AvailableTool:
        return AvailableTool(
            _READ_EARLIER_TOOL,
            lambda arguments, *_: asyncio.to_thread(self._read, arguments, page_chars),
            repeatable=True,
        )

    def most_relevant(self, query: str, room: int, shown: str) -> list[str]:
        """Return the passages that best match `query` and fit into `room` tokens, other than those in `shown`."""
        chosen = []
        for _, place, passage in self._ranked(query):
            size = estimate_tokens(passage.text)
            if size <= room and passage.text.partition("\n")[2] not in shown:
                chosen.append((place, passage.text))
                room -= size
        return [text for _, text in sorted(chosen)]

    def _read(self, arguments: dict[str, Any], page_chars: int) -> str:
        number, query, offset = arguments.get("job"), arguments.get("query"), arguments.get("offset") or 0
        agent, count = name_key(str(arguments.get("agent") or "")), len(self.jobs)
        if number:
            if not (isinstance(number, int) and 1 <= number <= count):
                raise ToolFailed(f"There are the jobs 1 to {count}.")
            found = list(self._passages(number))
        elif query or agent:
            found = [passage for score, _, passage in self._ranked(f"{query or ''} {agent}") if score]
        else:
            raise ToolFailed(f"Give a job from 1 to {count}, or a query.")
        wanted = [passage for passage in found if not agent or name_key(passage.agent) == agent]
        if not wanted:
            agents = ", ".join(dict.fromkeys(passage.agent for passage in found if passage.agent))
            raise ToolFailed(f"Nothing matches. There are results from: {agents}." if agents else "Nothing matches.")
        text = "\n\n".join(passage.text for passage in wanted[: None if number else _MATCHES_SHOWN])
        if not (isinstance(offset, int) and 0 <= offset < len(text)):
            raise ToolFailed(f"offset must be from 0 to {len(text) - 1}.")
        end = offset + page_chars
        return text[offset:end] + (f"\n[There is more. Call again with offset {end}.]" if end < len(text) else "")

    def _ranked(self, query: str) -> list[tuple[float, int, Passage]]:
        """Return passages with their score and place, best and then latest first. A rare word counts for more."""
        passages, left = list[Passage](), _MAX_SEARCHED_CHARS
        for number in range(len(self.jobs), 0, -1):
            passages[:0] = (of_job := list(self._passages(number)))
            if (left := left - sum(len(passage.text) for passage in of_job)) < 0:
                break
        wanted = set(words_of(query))
        held = [wanted.intersection(words_of(passage.text)) for passage in passages]
        counts = Counter(word for words in held for word in words)
        scores = (sum(math.log(1 + len(passages) / counts[word]) for word in words) for words in held)
        return sorted(zip(scores, range(len(passages)), passages, strict=True), reverse=True)

    def _passages(self, number: int) -> Iterator[Passage]:
        job = self.jobs[number - 1]
        yield from (Passage(number, "", prompts.quoted(prompts.USER, words, number)) for words in job.users_words)
        yield from (Passage(number, report.agent, prompts.result(report, number)) for report in job.reports)
        for tool, arguments, result in job.tool_calls:
            call = f"{tool} {arguments} => {WORDING['en'].call_interrupted if result is None else result}"
            yield Passage(number, "", prompts.quoted(prompts.TOOL_CALLS, call, number))
        if job.answer:
            yield Passage(number, "", prompts.quoted(prompts.ANSWER, text_of(job.answer), number))


@dataclass(frozen=True, slots=True)
class Summary:
    """A summary that replaces the first `jobs` jobs of a conversation."""

    jobs: int
    notes: str
    """What a model has written."""
    words: str
    """The user's own messages, as many as there is room for, quoted."""
    last_id: str
    """The id of the last answer that it covers."""
    digest: str

    def covers(self, jobs: Sequence[Job]) -> bool:
        """Return whether this summarises the start of `jobs`.

        A chat resends its history under new ids, so the digest counts too.
        """
        covered = jobs[: self.jobs]
        return len(covered) == self.jobs and (_last_id(covered) == self.last_id or digest_of(covered) == self.digest)

    def messages(self) -> list[Message]:
        notes = prompts.quoted(prompts.SUMMARY.format(jobs=self.jobs), self.notes)
        kept = [Message.of("user", self.words, keep=TrimPriority.LAST)]
        return [*kept, Message.of("user", notes, keep=TrimPriority.SHORTEN)] if self.notes else kept


class Summaries(Protocol):
    """Keeps summaries for later turns. Agents whose models have the same window share them."""

    async def find(self, opening: str, window: int) -> Sequence[Summary]:
        """Return the summaries that may belong to a conversation. `opening` is the digest of its first job."""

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
    """Quote the user's messages within `room` tokens.

    The first has priority, as it tends to hold the goal and its constraints, and then the latest.
    """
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
