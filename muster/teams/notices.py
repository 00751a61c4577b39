"""A team's members, and the notices that inform each member's thread of what the others do, in each language."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from muster.context import truncate
from muster.messages import INTERRUPTED_CALL, Message
from muster.run.journal import Step, ToolIntent
from muster.teams.dispatch import Dispatch
from muster.teams.messages import MessageKind, ThreadMessage, notice_message

_MAX_CALL_CHARS = 200
"""How much of a tool's arguments, and of its result, a failure notice shows."""
_MAX_CALLS_LISTED = 50


class ResultWording(NamedTuple):
    """The notice and the status text for one way in which a specialist's turn can succeed."""

    notice: str
    status: str


@dataclass(frozen=True, slots=True)
class Wording:
    """The notices' templates in one language, as people read them too. Front ends match the Chinese text exactly."""

    briefing: str
    specialists_part: str
    request: str
    dispatch: str
    completed: ResultWording
    stopped: ResultWording
    asked: ResultWording
    truncated: str
    failed: str
    calls_made: str
    call_interrupted: str


WORDING = {
    "zh": Wording(
        briefing="团队简报。总控智能体是 {leader}。子智能体及其职责:\n{duties}",
        specialists_part="你是其中一个子智能体。队友的动态仅供参考; 只做最后一条消息交给你的任务, 并直接给出结果。",
        request="总控智能体收到用户消息: {message}",
        dispatch="总控智能体给 {agent} 派活, 内容为: {task}",
        completed=ResultWording(
            "子智能体 {agent} 完成 {task} 工作, 交付内容为: {answer}", "子智能体{agent}完成{task}工作"
        ),
        stopped=ResultWording(
            "子智能体 {agent} 的 {task} 工作已停止, 因为调用了技能 {skill}。已有内容为: {answer}",
            "子智能体{agent}的{task}工作已在技能{skill}处停止",
        ),
        asked=ResultWording("子智能体 {agent} 就 {task} 工作提问: {answer}", "子智能体{agent}就{task}工作提问"),
        truncated="\n(内容达到模型的长度上限, 已被截断。)",
        failed="子智能体 {agent} 执行 {task} 工作失败, 原因为: {reason}",
        calls_made="\n失败前已执行的工具调用, 不要重复:",
        call_interrupted="(被中断, 可能已生效)",
    ),
    "en": Wording(
        briefing="Team briefing. The leader is {leader}. The specialists and their duties:\n{duties}",
        specialists_part="You are a specialist, and will hear what the others do. Do only the task that comes last.",
        request="The leader received a message from the user: {message}",
        dispatch="The leader gave {agent} a task: {task}",
        completed=ResultWording(
            'Specialist {agent} completed the task "{task}", and delivered: {answer}',
            'Specialist {agent} completed the task "{task}"',
        ),
        stopped=ResultWording(
            'Specialist {agent} stopped on the skill {skill}, in the task "{task}". Its text so far: {answer}',
            'Specialist {agent} stopped on the skill {skill}, in the task "{task}"',
        ),
        asked=ResultWording(
            'Specialist {agent} asked a question about the task "{task}": {answer}',
            'Specialist {agent} asked a question about the task "{task}"',
        ),
        truncated="\n(This was truncated at the model's length limit.)",
        failed='Specialist {agent} failed at the task "{task}". The cause: {reason}',
        calls_made="\nIt had already made these tool calls. Do not repeat them:",
        call_interrupted="(interrupted, and may have acted)",
    ),
}

# What follows is read by models alone. It is English in every language, as small models follow that best.
# After a change here or to the leader's skill, run `make test-real-model`.

LEADER_DESCRIPTION = "Leads a team: hands out tasks, and answers from their results."

LEADER_SOUL = "You are the leader of a team of AI agents. You plan, delegate, and give the user one clear answer."

FORMAT = '```agent_orchestration\n{"dispatches": [{"agent": "<name>", "task": "<text>"}]}\n```'

LEADERS_PART = (
    f"You are the leader. Hand out tasks in this format:\n{FORMAT}\n"
    "Each task must name the subject of the user's request, which follows."
)

ALL_REPORTED = (
    "All tasks have finished, and their results are above. Hand out more only if something is missing. "
    "Otherwise answer the user now, in plain text."
)

ASK_AGAIN = "What is your final answer, in plain sentences?"

LAST_CALL = "No more tasks can be handed out. Answer from the results that you have, in plain sentences, with no JSON."


REJECTED = "The user rejected your plan, and none of its tasks was done. Hand out other tasks, or answer without any."

EDITED = "The user changed your plan. These tasks were handed out in its place:\n{tasks}"

RESUMED = "Go back to this request of the user's. It is the one that you are answering now:\n{message}"
OVERTAKEN = "The user added a message while you wrote that. It was not sent, and no task in it was handed out."
NO_ANSWER = "The user declines to answer. Go on without, and say so."
TYPED_LEAD = "Hand out tasks as usual, if you need to. Your final answer, though, is no plain text. {format}"
TYPED_LAST_CALL = "No more tasks can be handed out. Answer from the results that you have. {format}"
FEEDBACK = "The user adds: {feedback}"


def correction_text(problem: str, specialists: list[str]) -> str:
    return (
        f"No task was handed out: {problem}. Your specialists are: {', '.join(specialists) or 'none'}. "
        f"Write the whole list again, once, in this format, or else answer in plain text:\n{FORMAT}"
    )


@dataclass(frozen=True, slots=True)
class Team:
    threads: Mapping[str, str]
    """Each member's thread id, by the member's name as the client spelt it."""

    def without(self, *names: str) -> list[str]:
        return [member for member in self.threads if member not in names]

    def threads_without(self, *names: str) -> list[str]:
        return [self.threads[member] for member in self.without(*names)]


class Notice(NamedTuple):
    """A message, and the threads that it is posted to."""

    message: ThreadMessage
    thread_ids: Sequence[str]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What an agent wrote on its thread in a successful exchange."""

    messages: Sequence[ThreadMessage]
    """What the agent and its tools wrote."""
    text: str
    truncated: bool = False
    stopped_on: str | None = None
    question: str | None = None
    """What the agent asked instead of answering."""
    cached: bool = False
    is_forwarded: bool = False
    """Whether the text is a specialist's result, which a leader has made its answer."""


@dataclass(frozen=True, slots=True)
class Notices:
    """Composes a team's notices. Each id derives from a `source`, such as a turn, so posting twice adds nothing."""

    wording: Wording
    team: Team

    def briefings(self, source: str, leader: str, duties: Mapping[str, str]) -> list[Notice]:
        """Return the leader's briefing and the specialists' briefing. `duties` has each specialist's description."""
        lines = (f"- {name}: {' '.join(duty.split())}" if duty else f"- {name}" for name, duty in duties.items())
        shared = self.wording.briefing.format(leader=leader, duties="\n".join(lines))
        # One text for all the specialists, so that what is stored does not grow with the square of their number.
        parts = {
            "leader": (LEADERS_PART, [self.team.threads[leader]]),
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
    """Build the notice that a task has failed, listing the tool calls that its turn had already made."""
    results = {
        step.id: step.text for step in steps.values() if isinstance(step, Message) and step.text != INTERRUPTED_CALL
    }
    intents = (step for step in steps.values() if isinstance(step, ToolIntent))
    text = words.failed.format(agent=agent, task=task, reason=reason)
    if calls := [(intent.tool, intent.arguments, results.get(intent.result_id)) for intent in intents]:
        text += words.calls_made + list_of_calls(words, calls)
    return notice_message(f"{source}-failure", text, MessageKind.FAILURE, agent)


def list_of_calls(words: Wording, calls: Sequence[tuple[str, str, str | None]], most: int = _MAX_CALLS_LISTED) -> str:
    """List calls, one on each new line. A call is a tool, its arguments, and its result or None if interrupted."""
    lines = (
        f"\n- {tool} {_shown(arguments)} => {_shown(words.call_interrupted if result is None else result)}"
        for tool, arguments, result in calls[:most]
    )
    return "".join(lines) + "\n- …" * (len(calls) > most)


def _shown(text: str) -> str:
    return truncate(" ".join(text.split()), _MAX_CALL_CHARS)
