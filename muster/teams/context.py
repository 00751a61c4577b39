"""Builds a model's prompt from its thread: the current job in full, and earlier jobs in brief or as a summary."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, groupby
from typing import Any

from muster.agents.backend import Aside, Prompt
from muster.agents.context_window import size_of
from muster.messages import ORCHESTRATION, Message, TrimPriority
from muster.run.journal import RUN
from muster.run.turn import Answer, Turn
from muster.teams import notices, prompts
from muster.teams.dispatch import Dispatch, specialist_named
from muster.teams.jobs import (
    Job,
    direct_jobs,
    leaders_jobs,
    plan_in,
    report_in,
    request_in,
    specialists_jobs,
    users_words_in,
    with_run_last,
)
from muster.teams.messages import MessageKind, ThreadMessage, as_message, calls_of, for_model, kind_of, text_of
from muster.teams.prompts import Member
from muster.teams.summaries import Archive, Summaries, Summariser, Summary, in_brief
from muster.tools.toolbox import ToolFailed
from muster.usage import estimate_tokens

_LONG_BRIEF_CHARS, _SHORT_BRIEF_CHARS = (500, 1000), (240, 200)
"""How much of an earlier job is shown: of its answer, and of its results together."""
_LARGE_WINDOW_TOKENS = 16_000
"""The window size, in tokens, from which a leader is shown the larger amount. A specialist always gets the smaller."""
_RECENT_SHARE = 0.05
"""The share of a prompt for recent jobs that a new summary does not cover. It is small, so that summaries are rare."""
_TOOLS_TOKENS = 400
"""The approximate size of the built-in tools' definitions."""
_MAX_RECALLED_TOKENS = 8000
_PRESENT_JOB = Message.of("user", "", id="present job")
"""Marks where the present job begins. As it is empty, no model is sent it."""


@dataclass(frozen=True, slots=True)
class PromptSources:
    """What a prompt needs besides its agent's thread. An agent that is in no team needs only `summaries`."""

    summaries: Summaries
    specialists: Sequence[str] = ()
    leaders_thread: Sequence[ThreadMessage] | None = None
    """Given for a specialist, and empty if it has no leader."""
    members: Callable[[], Awaitable[Sequence[Member]]] | None = None
    """Given for a leader."""


@dataclass
class ThreadContext:
    """The `PromptBuilder` of one exchange, in which an agent answers `new` after `history`."""

    history: Sequence[ThreadMessage]
    new: Sequence[ThreadMessage]
    turn: Turn
    sources: PromptSources
    leader_skill: str | None
    """Given where the agent leads."""
    _members: Sequence[Member] = field(default=(), init=False)
    _window: int = field(default=0, init=False)

    def as_stored(self) -> list[Message]:
        return for_model(self.history, self.new, leading=self._leads)

    def as_briefed(self) -> list[Message]:
        *earlier, present = self._jobs
        past = (self._earlier_job_messages(job, at, is_last=job is earlier[-1]) for at, job in enumerate(earlier, 1))
        return [*self._standing_instructions(), *chain.from_iterable(past), *self._present_job_messages(present)]

    async def build(self, prompt: Prompt, room: int, window: int, ask: Aside) -> Prompt:
        self._window = window
        if self.sources.members:
            self._members = await self.sources.members()
        instructions = self._instructions(with_tools=True)
        *earlier, present = self._jobs
        room -= estimate_tokens(instructions) + _TOOLS_TOKENS
        recent = [*self._earlier_job_messages(earlier[-1], len(earlier), is_last=True)] if earlier else []
        recent += [_PRESENT_JOB, *self._present_job_messages(present)]
        summariser = Summariser(self.sources.summaries, window, max(room, 1), ask, self.turn)
        summary, past = await self._summarised_history(earlier[:-1], summariser, size_of(recent))

        is_shortened = summary is not None or any(
            _may_be_shortened(job, is_last=job is earlier[-1]) for job in earlier if job.leader_messages
        )
        return replace(
            prompt,
            messages=[*self._standing_instructions(), *(summary.messages() if summary else ()), *past, *recent],
            instructions=instructions,
            tools=[Archive(earlier).tool(max(room // 3, 200))] if is_shortened else [],
            offers_ending_tool=self._may_dispatch,
            answer_tool=(prompts.RESULT_TOOL, partial(self._result_to_use, present)) if self._leads else None,
            without_tools=partial(self._without_tools, is_shortened),
        )

    @property
    def _leads(self) -> bool:
        return self.leader_skill is not None

    @property
    def _is_specialist(self) -> bool:
        return self.sources.leaders_thread is not None

    @property
    def _may_dispatch(self) -> bool:
        return self._leads and self.turn.spec.offers_tools and not self.turn.spec.stop_reason

    @cached_property
    def _jobs(self) -> list[Job]:
        run, specialists = self.turn.run, self.sources.specialists
        run_ids = (run.id, str(run.journal.steps[RUN].get("origin", run.id)))
        in_order = partial(with_run_last, run_ids=run_ids) if run.journal.durable else lambda thread: thread
        thread = in_order([*self.history, *self.new])
        if self._leads:
            return leaders_jobs(thread, specialists)
        if self.sources.leaders_thread:
            return specialists_jobs(thread, leaders_jobs(in_order(self.sources.leaders_thread), specialists))
        return direct_jobs(thread)

    def _instructions(self, *, with_tools: bool) -> str:
        if self.leader_skill is not None:
            advice = prompts.for_leader(self._members, self.leader_skill, with_tools=with_tools)
            return f"{advice}\n{prompts.READ_AS_WRITTEN}" if self.turn.run.shows_answer else advice
        return prompts.FOR_SPECIALIST if self._is_specialist else ""

    def _standing_instructions(self) -> Iterator[Message]:
        """Yield the system messages, which apply to every job. Those on the leader's thread apply to its team too."""
        yield from (as_message(each, TrimPriority.ALWAYS) for each in _system_messages([*self.history, *self.new]))
        for message in _system_messages(self.sources.leaders_thread or ()):
            yield Message.of("user", prompts.quoted(prompts.USER, text_of(message)), keep=TrimPriority.LAST)

    # Earlier jobs.

    async def _summarised_history(
        self, jobs: Sequence[Job], summariser: Summariser, taken: int
    ) -> tuple[Summary | None, list[Message]]:
        """Return a summary of the oldest of these jobs, if they need one, and the rest of them.

        A summary is needed once the jobs outgrow both the room that is not `taken` and half of the whole room.
        """
        summary = await summariser.find(jobs) if jobs else None
        left = max(summariser.room - taken, summariser.room // 2) - size_of(summary.messages() if summary else ())
        shown: list[list[Message]] = []
        size = recent = 0
        for number in range(len(jobs), summary.jobs if summary else 0, -1):
            shown.append(list(self._earlier_job_messages(jobs[number - 1], number)))
            size += size_of(shown[-1])
            if size > left:
                summary, shown = await summariser.write(jobs[: len(jobs) - recent], summary), shown[:recent]
                break
            recent += size <= summariser.room * _RECENT_SHARE
        return summary, [message for job in reversed(shown) for message in job]

    def _earlier_job_messages(self, job: Job, number: int, *, is_last: bool = False) -> Iterator[Message]:
        """Yield an earlier job in brief. A job without a leader stays whole, as nothing shows when its work is over."""
        if not job.leader_messages:
            for message in job.messages:
                keep = (
                    TrimPriority.LAST
                    if users_words_in(message)
                    else TrimPriority.DROP_FIRST
                    if kind_of(message)
                    else TrimPriority.NORMAL
                )
                yield from self._shown(message, TrimPriority.SHORTEN if is_last and message is job.answer else keep)
            return
        answer_chars, result_chars = (
            _LONG_BRIEF_CHARS if self._leads and self._window >= _LARGE_WINDOW_TOKENS else _SHORT_BRIEF_CHARS
        )
        shown = in_brief(job, number, None if is_last else answer_chars, result_chars)
        # A model imitates its own messages, so only an unshortened answer is shown in the assistant's role.
        if self._leads and job.answer and (is_last or len(text_of(job.answer)) <= answer_chars):
            shown[-1] = as_message(job.answer, shown[-1].keep)
        yield from shown

    # The present job.

    def _present_job_messages(self, job: Job) -> Iterator[Message]:
        if self._is_specialist:
            # Steering messages are skipped here, as the turn adds them itself.
            for words in filter(
                None, (users_words_in(each) for each in job.leader_messages if kind_of(each) != MessageKind.STEERING)
            ):
                yield Message.of("user", prompts.quoted(prompts.USER, words), keep=TrimPriority.LAST)
        new = {message["id"] for message in self.new}
        called = {call["id"] for each in job.messages if each["type"] == "ai" for call in calls_of(each)}
        plan: list[Dispatch] = []
        messages = (each for each in job.messages if not (job.leader_messages and kind_of(each) == MessageKind.REQUEST))
        for is_plan, group in groupby(messages, lambda message: kind_of(message) == MessageKind.DISPATCH):
            if is_plan:
                assigned = list(map(report_in, group))
                plan = [Dispatch(each.agent, each.task) for each in assigned]
                yield Message.of("user", prompts.tasks(assigned), keep=TrimPriority.SHORTEN)
                continue
            for message in group:
                if self._leads and message["type"] == "ai":
                    plan = plan_in(message, self.sources.specialists) or []
                if message["type"] == "tool" and message.get("tool_call_id") not in called:
                    # This result is from a retry, which made a call that belongs to an earlier job.
                    made = f"- {message.get('name')} => {text_of(message)}"
                    yield Message.of("user", prompts.quoted(prompts.TOOL_CALLS, made), keep=TrimPriority.SHORTEN)
                elif message["id"] in new:
                    yield from self._shown(message, TrimPriority.ALWAYS, plan)
                elif text_of(message) not in prompts.REWORDED:  # A past reminder of this kind no longer applies.
                    is_users = message["type"] == "human" and not self._is_specialist and users_words_in(message)
                    yield from self._shown(message, TrimPriority.LAST if is_users else TrimPriority.SHORTEN, plan)

    def _shown(self, stored: ThreadMessage, keep: TrimPriority, plan: Sequence[Dispatch] = ()) -> Iterator[Message]:
        """Yield a message in full, labelled with its author. `plan` has the tasks that the prompt has just shown."""
        kind, text = kind_of(stored), text_of(stored)
        if kind == MessageKind.BRIEFING or stored["type"] == "system":
            return
        if stored["type"] != "human":
            yield self._without_plan(stored, keep, plan) or as_message(stored, keep)
            return
        if kind in (MessageKind.RESULT, MessageKind.FAILURE):
            report = report_in(stored)
            is_clear = [task for agent, task in plan if agent == report.agent] == [report.task]
            text = prompts.result(report._replace(task="") if is_clear else report)
        elif kind == MessageKind.DISPATCH:
            text = prompts.tasks([report_in(stored)])
        elif kind == MessageKind.REQUEST:
            text = prompts.quoted(prompts.USER, request_in(stored))
        elif kind in (MessageKind.REMINDER, MessageKind.CORRECTION):
            text = self._reminder(text)
        elif self._is_specialist and kind is None:
            text = prompts.YOUR_TASK.format(task=text)
        yield Message.of("user", text, keep=keep, id=stored["id"])

    def _reminder(self, stored: str) -> str:
        if stored == notices.ALL_REPORTED and not self._may_dispatch:
            return ""
        # A leader that has answered its results with the same plan needs to be asked for plain sentences.
        return stored if self.turn.spec.stop_reason == "repeated" else prompts.REWORDED.get(stored, stored)

    def _without_plan(self, stored: ThreadMessage, keep: TrimPriority, plan: Sequence[Dispatch]) -> Message | None:
        """Put a leader's plan into words for its last call, in which it must not see a form to imitate."""
        has_acted = any(call["name"] != ORCHESTRATION for call in calls_of(stored))
        if not (self._leads and plan and stored["type"] == "ai") or self._may_dispatch or has_acted:
            return None
        tasks = "\n".join(f"- {agent}: {task}" for agent, task in plan)
        return Message.of("assistant", prompts.HANDED_OUT.format(tasks=tasks), keep=keep)

    def _result_to_use(self, job: Job, arguments: dict[str, Any]) -> Answer:
        """Return the answer for a call of `use_result`: the named specialist's latest result in this job."""
        agent = specialist_named(arguments.get("agent"), self.sources.specialists)
        rounds = (
            list(group) for is_reply, group in groupby(job.messages, lambda each: each["type"] == "ai") if not is_reply
        )
        of_agent = ([each for each in Job(messages).reports if each.agent == agent] for messages in rounds)
        match next((reports for reports in reversed(list(of_agent)) if reports), []):
            case [report] if report.status in ("done", "truncated"):
                return Answer(report.text, truncated=report.status == "truncated")
            case [] | [_]:
                raise ToolFailed("That specialist has finished no result in this job. Write the answer yourself.")
        raise ToolFailed("That specialist has delivered several results at once. Write the answer yourself.")

    # A model that takes no tools.

    async def _without_tools(self, is_shortened: bool, prompt: Prompt, room: int, takes_tools: bool) -> Prompt:
        """Adapt the prompt for a call without tools.

        The model cannot fetch earlier results, so it gets those that share the most words with its job, as far as they
        fit.
        """
        instructions = self._instructions(with_tools=False) + prompt.instructions.removeprefix(
            self._instructions(with_tools=True)
        )
        messages = list(prompt.messages)
        at = messages.index(_PRESENT_JOB)
        room = min(room - estimate_tokens(instructions) - size_of(messages) - _TOOLS_TOKENS, _MAX_RECALLED_TOKENS)
        if is_shortened and room > 0:
            *earlier, present = self._jobs
            query = " ".join([*present.users_words, *map(text_of, self.new)])
            shown = "\n".join(message.text for message in messages)
            if passages := await asyncio.to_thread(Archive(earlier).most_relevant, query, room, shown):
                recalled = "\n\n".join([prompts.RECALLED, *passages])
                messages[at] = Message.of("user", recalled, keep=TrimPriority.DROP_FIRST)
        if self._leads:
            briefing = prompts.before_the_request(self._members, may_dispatch=self._may_dispatch)
            messages.insert(at + 1, Message.of("user", briefing, keep=TrimPriority.ALWAYS))
            messages[at + 2 :] = map(self._only_its_plan, messages[at + 2 :])
        elif not takes_tools and (alone := self._sole_task(messages[at + 1 :])):
            messages[at + 1 :] = [alone]
            instructions = instructions.replace(prompts.FOR_SPECIALIST, prompts.TRUST if at else "").strip()
        return replace(prompt, instructions=instructions, messages=messages)

    def _sole_task(self, present: Sequence[Message]) -> Message | None:
        """Merge the current job into one message if it is only the user's request and this agent's task."""
        if not (self._is_specialist and len(present) == 2 and self._jobs[-1].leader_messages):
            return None
        request, task = next(iter(self._jobs[-1].users_words), ""), text_of(self.new[-1]) if self.new else ""
        usual = [prompts.quoted(prompts.USER, request), prompts.YOUR_TASK.format(task=task)]
        is_short = estimate_tokens(request) < self._window // 4  # Joined to the task, it can no longer be shortened.
        if is_short and [message.text for message in present] == usual:
            return present[-1].with_text(prompts.sole_task(task, request))
        return None

    def _only_its_plan(self, message: Message) -> Message:
        """Reduce a leader's message to its plan. A small model keeps writing after the plan, and invents results."""
        is_text = message.role == "assistant" and not message.tool_calls
        plan = plan_in({"type": "ai", "content": message.text}, self.sources.specialists) if is_text else None
        return message.with_text(prompts.plan(plan)) if plan else message


def _system_messages(thread: Sequence[ThreadMessage]) -> Iterable[ThreadMessage]:
    """Return a thread's system messages without duplicates. A client may send the same one with each question."""
    return {text_of(each): each for each in thread if each["type"] == "system"}.values()


def _may_be_shortened(job: Job, *, is_last: bool) -> bool:
    """Return whether the brief form of an earlier job may leave something out."""
    least = min(_SHORT_BRIEF_CHARS)
    is_long = not is_last and job.answer is not None and len(text_of(job.answer)) > least
    return is_long or sum(len(each.text) for each in job.reports) > least or bool(job.tool_calls)
