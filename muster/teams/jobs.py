"""Reads a thread as a series of jobs: what the user asked, what the team delivered, and what was answered."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from muster.messages import ASK_USER, ORCHESTRATION
from muster.teams.dispatch import BadDispatch, Dispatch, read_dispatches
from muster.teams.messages import MessageKind, ThreadMessage, calls_of, kind_of, text_of
from muster.teams.notices import FEEDBACK, RESUMED, WORDING
from muster.validation import as_json

READ_EARLIER, USE_RESULT = "read_earlier", "use_result"
"""The names of the tools that fetch an earlier job, and that pass a result on as the answer."""

_NO_TASK_LIMIT = 10_000
_ENGLISH = WORDING["en"]
_REOPENING_KINDS = (MessageKind.REMINDER, MessageKind.CORRECTION, MessageKind.STEERING)
"""An answer that is followed by one of these was not accepted, so its job continues."""
_TOOLS_WITHOUT_EFFECT = (ORCHESTRATION, READ_EARLIER, USE_RESULT)
"""The built-in tools whose calls a later job need not know about."""
_QUOTING_THE_USER = tuple(text.partition("{")[0] for text in (FEEDBACK, RESUMED))


class TaskReport(NamedTuple):
    """A notice about a specialist's task, without the sentence that frames it."""

    agent: str
    status: Literal["assigned", "done", "truncated", "stopped", "asked", "failed"]
    task: str
    text: str


# Not frozen: a turn makes one for each job of its thread, and a frozen dataclass takes three times as long to make.
@dataclass(slots=True)
class Job:
    """One question, and all the messages up to its answer."""

    messages: Sequence[ThreadMessage]
    """The job's messages on the agent's own thread."""
    leader_messages: Sequence[ThreadMessage] = ()
    """The job's messages on the leader's thread. Empty if the agent was asked directly."""
    answer: ThreadMessage | None = None

    @property
    def users_words(self) -> list[str]:
        """The question, and all that the user has added to it."""
        return [words for message in self.leader_messages or self.messages if (words := users_words_in(message))]

    @property
    def reports(self) -> list[TaskReport]:
        notices = (
            each
            for each in self.leader_messages or self.messages
            if kind_of(each) in (MessageKind.RESULT, MessageKind.FAILURE)
        )
        return list(map(report_in, notices))

    @property
    def tool_calls(self) -> list[tuple[str, str, str | None]]:
        """The agent's tool calls, each as its name, arguments and result, which is the form for `list_of_calls`."""
        made: list[tuple[str, str, str | None]] = []
        unanswered: dict[str, int] = {}
        for message in self.messages:
            for call in calls_of(message):
                unanswered[call["id"]] = len(made)
                made.append((call["name"], as_json(call["args"]).decode(), None))
            if message["type"] == "tool":
                at = unanswered.pop(message["tool_call_id"], None)
                if at is None:  # A retry has made the call after all.
                    made.append((str(message.get("name")), "(as before)", text_of(message)))
                else:
                    made[at] = (*made[at][:2], text_of(message))
        return [call for call in made if call[0] not in _TOOLS_WITHOUT_EFFECT]


def users_words_in(message: ThreadMessage) -> str:
    """Return the text of a message on a leader's thread if it is the user's or quotes the user, and else nothing."""
    if message["type"] == "tool":
        return text_of(message) if message.get("name") == ASK_USER else ""
    if message["type"] != "human":
        return ""
    kind = kind_of(message)
    if kind in (None, MessageKind.STEERING):
        return text_of(message)
    text = text_of(message) if kind == MessageKind.REMINDER else ""
    return next((text[at:] for opening in _QUOTING_THE_USER if (at := text.find(opening)) >= 0), "")


def plan_in(reply: ThreadMessage, specialists: Sequence[str]) -> list[Dispatch] | None:
    """Return the tasks that a leader's reply hands out: `[]` if its plan is unusable, and None if it has no plan."""
    text = text_of(reply)
    # Parsing a reply costs far more than this check, and a long thread has many replies.
    if not (calls_of(reply) or ORCHESTRATION in text or ("{" in text and ("dispatches" in text or "task" in text))):
        return None
    try:
        return read_dispatches([reply], specialists, _NO_TASK_LIMIT) or None
    except BadDispatch:
        return []


def leaders_jobs(thread: Sequence[ThreadMessage], specialists: Sequence[str]) -> list[Job]:
    """Split a leader's thread after each answer. So a question that got none is part of the next job."""
    return _split(thread, specialists)


def direct_jobs(thread: Sequence[ThreadMessage]) -> list[Job]:
    """Split a thread that no leader directs."""
    return _split(thread, None)


def specialists_jobs(thread: Sequence[ThreadMessage], leader_jobs: Sequence[Job]) -> list[Job]:
    """Split a specialist's thread along its leader's jobs, as only the leader's thread shows where each one ends.

    The result includes jobs that the specialist was never told about, such as those of a chat's history.
    """
    # A question and the notice of it differ only in the last word of their ids.
    numbers = {
        f"{message['id'].removesuffix('-message')}-request": number
        for number, job in enumerate(leader_jobs)
        for message in job.leader_messages
        if message["id"].endswith("-message")
    }
    starts = [(0, -1)]
    for at, message in enumerate(thread) if numbers else ():
        if (number := numbers.get(message["id"], -1)) > starts[-1][1]:
            starts.append((at, number))

    jobs: list[Job] = []
    news: Sequence[ThreadMessage] = ()
    for (start, number), (end, following) in pairwise([*starts, (len(thread), len(leader_jobs))]):
        rest = thread[start:end]
        if number >= 0:
            last = _end_within(rest, leader_jobs[number])
            jobs.append(Job([*news, *rest[:last]], leader_jobs[number].leader_messages, leader_jobs[number].answer))
            rest = rest[last:]
        direct = direct_jobs(rest)
        news = direct.pop().messages if direct and not direct[-1].answer else ()
        jobs += direct
        jobs += (Job((), job.leader_messages, job.answer) for job in leader_jobs[number + 1 : following])
    if news:
        # The leader's job may be under way although this thread was not told of it.
        under_way = jobs.pop().leader_messages if jobs and not jobs[-1].answer else ()
        jobs.append(Job(news, under_way))
    return jobs


def _end_within(messages: Sequence[ThreadMessage], job: Job) -> int:
    """Return the index of the first task or result that the leader had not seen when it answered."""
    if job.answer:
        turns = {message["id"].rpartition("-")[0] for message in job.leader_messages}
        for at, message in enumerate(messages):
            is_work = message["type"] == "human" and kind_of(message) in (None, MessageKind.RESULT)
            if is_work and message["id"].rpartition("-")[0] not in turns:
                return at
    return len(messages)


def _split(thread: Sequence[ThreadMessage], specialists: Sequence[str] | None) -> list[Job]:
    """Split a thread into jobs. `specialists` is None if no leader directs the thread."""
    jobs, start, length = [], 0, len(thread)
    for end, message in enumerate(thread, 1):
        if message["type"] != "ai" or message.get("tool_calls") or message.get("invalid_tool_calls"):
            continue
        if end < length and kind_of(thread[end]) in _REOPENING_KINDS:
            continue
        # A result that the leader has passed on follows a tool's message, and may look like a plan.
        if specialists is None or message["id"].endswith("answer") or plan_in(message, specialists) is None:
            part, start = thread[start:end], end
            jobs.append(Job(part, () if specialists is None else part, message))
    if rest := thread[start:]:
        jobs.append(Job(rest, () if specialists is None else rest))
    return jobs


def with_run_last(thread: Sequence[ThreadMessage], run_ids: tuple[str, ...]) -> Sequence[ThreadMessage]:
    """Move a run's messages to the end if other questions have come since it began, as they may while it waits."""
    first = next((at for at, each in enumerate(thread) if _is_question_of(each, run_ids)), len(thread))
    others = [each for each in thread[first:] if not each["id"].startswith(run_ids)]
    if not any(each["type"] == "ai" or kind_of(each) == MessageKind.REQUEST for each in others):
        return thread
    return [*thread[:first], *others, *(each for each in thread[first:] if each["id"].startswith(run_ids))]


def _is_question_of(message: ThreadMessage, run_ids: tuple[str, ...]) -> bool:
    return bool(message["id"].startswith(run_ids) and message["id"].endswith(("-message", "-request")))


def request_in(notice: ThreadMessage) -> str:
    """Return the user's message that a request notice quotes."""
    text = text_of(notice)
    forms = (_template_fields(words.request, text) for words in WORDING.values())
    return next((found["message"] for found in forms if found), text)


def report_in(notice: ThreadMessage) -> TaskReport:
    """Parse a notice of a task, a result or a failure, in any language. Unknown wording is taken whole as the text."""
    text, kind, agent = text_of(notice), kind_of(notice), str(notice["additional_kwargs"].get("sender") or "")
    for words in WORDING.values():
        if kind == MessageKind.DISPATCH:
            if found := _template_fields(words.dispatch, text):
                return TaskReport(found["agent"], "assigned", found["task"], "")
        elif found := _template_fields(words.completed.notice, text, agent):
            whole = found["answer"].removesuffix(words.truncated)
            return TaskReport(agent, "done" if whole == found["answer"] else "truncated", found["task"], whole)
        elif found := _template_fields(words.stopped.notice, text, agent):
            return TaskReport(agent, "stopped", found["task"], found["answer"].removesuffix(words.truncated))
        elif found := _template_fields(words.asked.notice, text, agent):
            return TaskReport(agent, "asked", found["task"], found["answer"].removesuffix(words.truncated))
        elif found := _template_fields(words.failed, text, agent):
            reason = found["reason"].replace(words.calls_made, _ENGLISH.calls_made)
            reason = reason.replace(words.call_interrupted, _ENGLISH.call_interrupted)
            return TaskReport(agent, "failed", found["task"], reason)
    return TaskReport(agent, "failed" if kind == MessageKind.FAILURE else "done", "", text)


def _template_fields(template: str, text: str, agent: str | None = None) -> dict[str, str] | None:
    """Return what was filled into a template to give `text`, or None. Its last field runs to the end."""
    opening, *parts = _parts_of(template, agent)
    if not text.startswith(opening):
        return None
    found, rest = {}, text[len(opening) :]
    for name, after in zip(parts[:-2:2], parts[1:-2:2], strict=True):
        found[name], met, rest = rest.partition(after)
        if not met:
            return None
    return found | {parts[-2]: rest}


@lru_cache(maxsize=1024)
def _parts_of(template: str, agent: str | None) -> list[str]:
    """Split a template into its literal text and its field names, alternating."""
    parts = re.split(r"\{(\w+)\}" if agent is None else r"\{(?!agent)(\w+)\}", template)
    return [part.replace("{agent}", agent or "") for part in parts]
