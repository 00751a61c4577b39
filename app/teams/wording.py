"""Every sentence that we put into a thread or a status."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Wording:
    """What people read too, and so comes in their language. Front ends match the Chinese to the letter."""

    briefing: str
    specialists_part: str
    request: str
    dispatch: str
    completed: str
    completed_status: str
    truncated: str
    stopped: str
    stopped_status: str
    failed: str


WORDING = {
    "zh": Wording(
        briefing="团队简报。总控智能体是 {leader}。子智能体及其职责:\n{duties}",
        specialists_part="你是其中一个子智能体。队友的动态仅供参考; 只做最后一条消息交给你的任务, 并直接给出结果。",
        request="总控智能体收到用户消息: {message}",
        dispatch="总控智能体给 {agent} 派活, 内容为: {task}",
        completed="子智能体 {agent} 完成 {task} 工作, 交付内容为: {answer}",
        completed_status="子智能体{agent}完成{task}工作",
        truncated="\n(内容达到模型的长度上限, 已被截断。)",
        stopped="子智能体 {agent} 的 {task} 工作已停止, 因为调用了技能 {skill}。已有内容为: {answer}",
        stopped_status="子智能体{agent}的{task}工作已在技能{skill}处停止",
        failed="子智能体 {agent} 执行 {task} 工作失败, 原因为: {reason}",
    ),
    "en": Wording(
        briefing="Team briefing. The leader is {leader}. The specialists and their duties:\n{duties}",
        specialists_part="You are a specialist, and will hear what the others do. Do only the task that comes last.",
        request="The leader received a message from the user: {message}",
        dispatch="The leader gave {agent} a task: {task}",
        completed='Specialist {agent} completed the task "{task}", and delivered: {answer}',
        completed_status='Specialist {agent} completed the task "{task}"',
        truncated="\n(This was truncated at the model's length limit.)",
        stopped='Specialist {agent} stopped on the skill {skill}, in the task "{task}". Its text so far: {answer}',
        stopped_status='Specialist {agent} stopped on the skill {skill}, in the task "{task}"',
        failed='Specialist {agent} failed at the task "{task}". The cause: {reason}',
    ),
}

# What follows is read by models alone. It is English in every language, as small models follow that best.
# After a change here or to the leader's skill, run `make test-real-model`.

LEADER_DESCRIPTION = "Leads a team: hands out tasks, and answers from their results."

LEADER_SOUL = "You are the leader of a team of AI agents. You plan, delegate, and give the user one clear answer."

_FORMAT = '```agent_orchestration\n{"dispatches": [{"agent": "<name>", "task": "<text>"}]}\n```'

LEADERS_PART = (
    f"You are the leader. Hand out tasks in this format:\n{_FORMAT}\n"
    "Each task must name the subject of the user's request, which follows."
)

ALL_REPORTED = (
    "All tasks have finished, and their results are above. Hand out more only if something is missing. "
    "Otherwise answer the user now, in plain text."
)

ASK_AGAIN = "What is your final answer, in plain sentences?"

LAST_CALL = "No more tasks can be handed out. Answer from the results that you have, in plain sentences, with no JSON."


def correction(problem: str, specialists: list[str]) -> str:
    return (
        f"No task was handed out: {problem}. Your specialists are: {', '.join(specialists) or 'none'}. "
        f"Write the whole list again, once, in this format, or else answer in plain text:\n{_FORMAT}"
    )
