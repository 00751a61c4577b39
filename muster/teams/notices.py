"""A team's members, and the notices that tell each of their threads what the others do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from muster.context import truncate
from muster.messages import INTERRUPTED_CALL, Message
from muster.run.journal import Step, ToolIntent
from muster.teams import wording
from muster.teams.dispatch import Dispatch
from muster.teams.messages import MessageKind, ThreadMessage, notice_message
from muster.teams.wording import ResultWording, Wording

_MAX_CALL_CHARS = 200
"""Of a tool's arguments, and of its result, in a failure notice."""
_MAX_CALLS_LISTED = 50


@dataclass(frozen=True, slots=True)
class Team:
    threads: Mapping[str, str]
    """Each member's thread, under its name as the client spelt it."""

    def without(self, *names: str) -> list[str]:
        return [member for member in self.threads if member not in names]

    def threads_without(self, *names: str) -> list[str]:
        return [self.threads[member] for member in self.without(*names)]


class Notice(NamedTuple):
    message: ThreadMessage
    thread_ids: Sequence[str]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What an agent has written on its thread, in an exchange that went well."""

    messages: Sequence[ThreadMessage]
    """What the agent and its tools wrote."""
    text: str
    truncated: bool = False
    stopped_on: str | None = None
    question: str | None = None
    """What the agent asked instead of answering."""
    cached: bool = False
    passed_on: bool = False
    """Whether the text is a specialist's result, which a leader has made its answer."""


@dataclass(frozen=True, slots=True)
class Notices:
    """Composes notices. Each takes its id from its `source`, such as a turn, so posting it again adds nothing."""

    wording: Wording
    team: Team

    def briefings(self, source: str, leader: str, duties: Mapping[str, str]) -> list[Notice]:
        """Return the leader's, and then the specialists'. `duties` has the description of each specialist."""
        lines = (f"- {name}: {' '.join(duty.split())}" if duty else f"- {name}" for name, duty in duties.items())
        shared = self.wording.briefing.format(leader=leader, duties="\n".join(lines))
        # One text for all the specialists, so that what is stored does not grow with the square of their number.
        parts = {
            "leader": (wording.LEADERS_PART, [self.team.threads[leader]]),
            "specialists": (self.wording.specialists_part, self.team.threads_without(leader)),
        }
        return [
            Notice(
                notice_message(f"{source}-{whose}-briefing", f"{shared}\n\n{part}", MessageKind.BRIEFING, leader),
                thread_ids,
            )
            for whose, (part, thread_ids) in parts.items()
        ]

    def request(self, source: str, leader: str, message: str) -> Notice:
        text = self.wording.request.format(message=message)
        return Notice(
            notice_message(f"{source}-request", text, MessageKind.REQUEST, leader), self.team.threads_without(leader)
        )

    def dispatches(self, source: str, leader: str, dispatches: Sequence[Dispatch]) -> list[Notice]:
        texts = ((agent, self.wording.dispatch.format(agent=agent, task=task)) for agent, task in dispatches)
        return [
            Notice(
                notice_message(f"{source}-dispatch-{number}", text, MessageKind.DISPATCH, leader),
                self.team.threads_without(leader, agent),
            )
            for number, (agent, text) in enumerate(texts)
        ]

    def result(self, source: str, agent: str, task: str, outcome: Outcome) -> Notice:
        answer = outcome.question or outcome.text
        text = self._result(outcome).notice.format(agent=agent, task=task, answer=answer, skill=outcome.stopped_on)
        text += self.wording.truncated if outcome.truncated else ""
        return Notice(
            notice_message(f"{source}-result", text, MessageKind.RESULT, agent), self.team.threads_without(agent)
        )

    def status(self, agent: str, task: str, outcome: Outcome) -> str:
        """Return the `status` in a specialist's last frame."""
        return self._result(outcome).status.format(agent=agent, task=task, skill=outcome.stopped_on)

    def _result(self, outcome: Outcome) -> ResultWording:
        return (
            self.wording.asked
            if outcome.question
            else self.wording.stopped
            if outcome.stopped_on
            else self.wording.completed
        )


def failure_message(
    words: Wording, source: str, agent: str, task: str, reason: str, steps: Mapping[str, Step]
) -> ThreadMessage:
    """Tell a leader that a task has failed, and which tools the turn with these steps had called by then."""
    results = {
        step.id: step.text for step in steps.values() if isinstance(step, Message) and step.text != INTERRUPTED_CALL
    }
    intents = (step for step in steps.values() if isinstance(step, ToolIntent))
    text = words.failed.format(agent=agent, task=task, reason=reason)
    if calls := [(intent.tool, intent.arguments, results.get(intent.result_id)) for intent in intents]:
        text += words.calls_made + list_of_calls(words, calls)
    return notice_message(f"{source}-failure", text, MessageKind.FAILURE, agent)


def list_of_calls(words: Wording, calls: Sequence[tuple[str, str, str | None]], most: int = _MAX_CALLS_LISTED) -> str:
    """Each is a tool, its arguments, and its result unless it was interrupted. Each gets a new line."""
    lines = (
        f"\n- {tool} {_shown(arguments)} => {_shown(words.call_interrupted if result is None else result)}"
        for tool, arguments, result in calls[:most]
    )
    return "".join(lines) + "\n- …" * (len(calls) > most)


def _shown(text: str) -> str:
    return truncate(" ".join(text.split()), _MAX_CALL_CHARS)
