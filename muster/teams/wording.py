"""Every sentence that we put into a thread or a status."""

from dataclasses import dataclass
from typing import NamedTuple


class ResultWording(NamedTuple):
    """One way for a specialist's turn to end well."""

    notice: str
    status: str


@dataclass(frozen=True, slots=True)
class Wording:
    """What people read too, and so comes in their language. Front ends match the Chinese to the letter."""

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


def correction(problem: str, specialists: list[str]) -> str:
    return (
        f"No task was handed out: {problem}. Your specialists are: {', '.join(specialists) or 'none'}. "
        f"Write the whole list again, once, in this format, or else answer in plain text:\n{FORMAT}"
    )
