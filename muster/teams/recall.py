"""Earlier jobs as a model meets them: in brief in its prompt, and whole when it asks for them."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from muster.files.text import words_of
from muster.messages import Message, Tool, TrimPriority
from muster.teams import prompts
from muster.teams.jobs import READ_EARLIER, Job
from muster.teams.messages import text_of
from muster.teams.notices import list_of_calls
from muster.teams.wording import WORDING
from muster.tools.toolbox import AvailableTool, ToolFailed
from muster.usage import estimate_tokens
from muster.validation import name_key

_EXCERPT_CHARS = range(80, 201)
"""The shortest start of a result that is of any use, and the longest that is shown."""
_CALLS_LISTED = 10
_MATCHES = 5
_MAX_SEARCHED_CHARS = 4 * 2**20
"""Of the latest text. A job before that is still found by its number."""

_TOOL = Tool(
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


def in_brief(job: Job, number: int, answer_chars: int | None, result_chars: int) -> list[Message]:
    """Return the user's words whole, and the start of the rest. The job's results share `result_chars`."""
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
    shown += [Message.of("user", "\n\n".join(lines), keep=TrimPriority.LEAST)] if lines else []
    if calls := job.tool_calls:
        listed = list_of_calls(WORDING["en"], calls, _CALLS_LISTED).lstrip()
        shown.append(Message.of("user", prompts.quoted(prompts.TOOL_CALLS, listed, number)))
    if job.answer:
        answer = prompts.quoted(prompts.ANSWER, text_of(job.answer), number, answer_chars)
        shown.append(Message.of("user", answer, keep=TrimPriority.LEAST if answer_chars else TrimPriority.IN_PART))
    return shown


class Passage(NamedTuple):
    """One whole message of a job, quoted."""

    job: int
    agent: str
    """The specialist whose result it is, if it is one."""
    text: str


@dataclass(frozen=True, slots=True)
class Archive:
    """A conversation's jobs in full. Its work grows with the conversation, and so is done off the event loop."""

    jobs: Sequence[Job]

    def tool(self, page_chars: int) -> AvailableTool:
        return AvailableTool(
            _TOOL, lambda arguments, *_: asyncio.to_thread(self._read, arguments, page_chars), repeatable=True
        )

    def most_relevant(self, query: str, room: int, shown: str) -> list[str]:
        """Choose passages for a model that cannot ask for them, but for those in `shown`. `room` is in tokens."""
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
        text = "\n\n".join(passage.text for passage in wanted[: None if number else _MATCHES])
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
