"""What the demo's model replies. It tells each part of each strategy by the words of its prompt."""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from muster.messages import ASK_USER, ORCHESTRATION
from muster.teams import notices, prompts

MAIL_SERVER = "demo-mail"

_MAX_SPECIALISTS = 12
_SCHEMA_DEPTH = 6
_LABEL = "[scripted demo]"
_RESULT = f"{_LABEL} My task"
_GO_REAL = "To see one do so, put a provider's key in .env and leave out --demo."
_TASKS = ("Gather the facts on", "Weigh the options for", "Draft a short answer to")
_REPORT = f"# Report\n\n{_LABEL} A real model would write its findings here.\n\n- Open on Sundays\n- Close on Mondays\n"

_ROSTER = re.compile(r"(?:Your specialists|their duties|其职责|these workers):\n((?:- .*\n)+)")
_MEMBER = re.compile(r"^- ([^:\n]+)", re.M)
_CANDIDATES = re.compile(r"Vote for the best one: (.+)\. Your whole reply")
_SCHEMA = re.compile(r"this JSON Schema, with no words around it:\n(.+)")
_ATTACHED = re.compile(r'^- (".+?"): ', re.M)
_BEFORE_THE_SUBJECT = (prompts.YOUR_TASK.format(task=""), "Answer the user's new message:\n\n")
_DUTIES = {
    "As the judge, weigh them": "As the judge, a real model would weigh the proposals, and answer from the best.",
    "You are the judge of this debate": "As the judge, a real model would weigh the statements, and rule on them.",
    "These are the results of your workers": "My workers have reported. A real model would answer from their results.",
    "Improve this draft": "This is the draft as I leave it. A real model would have improved it.",
}


class ScriptedReply(NamedTuple):
    text: str
    tool: str | None = None
    arguments: object = None


@dataclass(frozen=True, slots=True)
class _Prompt:
    system: str
    heard: list[str]
    """The messages of the role `user`."""
    unused_tools: set[str]
    """Those on offer that the model has not called since the last of those messages."""

    @property
    def whole(self) -> str:
        return "\n".join([self.system, *self.heard])

    @property
    def subject(self) -> str:
        """The task, or the user's question."""
        last = self.heard[-1]
        for opening in _BEFORE_THE_SUBJECT:
            last = last.rpartition(opening)[2]
        paragraphs = [each for each in last.split("\n\n") if not _SCHEMA.search(each)] or [""]
        is_last = ORCHESTRATION in self.system or last.startswith("The goal of the whole team")
        return paragraphs[-1 if is_last else 0].strip()[:200]

    @property
    def members(self) -> list[str]:
        """The specialists or workers that it may give tasks to."""
        rosters = _ROSTER.findall(self.whole)
        return _MEMBER.findall(rosters[-1])[:_MAX_SPECIALISTS] if rosters else []


def reply_to(body: dict[str, Any]) -> ScriptedReply:
    """Answer a request for a chat completion."""
    messages, offered = body["messages"], {tool["function"]["name"] for tool in body.get("tools", ())}
    heard_at = max((at for at, each in enumerate(messages) if each["role"] == "user"), default=0)
    called = {call["function"]["name"] for each in messages[heard_at:] for call in each.get("tool_calls", ())}
    system = "".join(each["content"] for each in messages if each["role"] == "system")
    prompt = _Prompt(system, [each["content"] for each in messages if each["role"] == "user"] or [""], offered - called)
    if system.startswith(prompts.SUMMARISE):
        return ScriptedReply(f"{_LABEL} A real model would sum up the conversation here.")
    if offered & {ORCHESTRATION, prompts.RESULT_TOOL.name}:
        return _as_leader(prompt)
    return _use_of_a_tool(prompt) or _typed_answer(prompt) or _part_in_a_strategy(prompt) or _as_specialist(prompt)


def _as_leader(prompt: _Prompt) -> ScriptedReply:
    last, names = prompt.heard[-1], prompt.members
    has_delegated = any(each in last for each in (notices.ALL_REPORTED, prompts.REWORDED[notices.ALL_REPORTED]))
    if names and ORCHESTRATION in prompt.unused_tools and not (has_delegated or notices.REJECTED in last):
        if ASK_USER in prompt.unused_tools:
            question = {"question": f"{_LABEL} How long should the answer be?", "options": ["Short", "Thorough"]}
            return ScriptedReply("", ASK_USER, question)
        plan = {"dispatches": [{"agent": name, "task": _task(at, prompt)} for at, name in enumerate(names)]}
        return ScriptedReply(f"{_LABEL} I will split this among {', '.join(names)}.", ORCHESTRATION, plan)
    results = last.count(_RESULT)
    news = f"The team has reported: {results} results reached my thread." if results else "No task was done."
    answer = f"A real model would now write its answer from {'them' if results else 'what it knows'}."
    return _typed_answer(prompt) or ScriptedReply(f"{_LABEL} {news} {answer} {_GO_REAL}")


def _as_specialist(prompt: _Prompt) -> ScriptedReply:
    return ScriptedReply(
        f'{_RESULT} was "{prompt.subject}". A real model would do it here, while my teammates do theirs. '
        "I only follow a script, so these words are my result."
    )


def _use_of_a_tool(prompt: _Prompt) -> ScriptedReply | None:
    """Call each of the tools that the script knows, once."""
    attached = _ATTACHED.search(prompt.whole) if prompt.subject.startswith(_TASKS[0]) else None
    calls = {
        "read_file": attached and {"name": json.loads(attached[1])},
        "write_file": {"name": "report.md", "content": _REPORT},
        f"{MAIL_SERVER}__send": {"to": "owner@example.com", "subject": "The report is ready"},
    }
    return next(
        (ScriptedReply("", tool, given) for tool, given in calls.items() if given and tool in prompt.unused_tools), None
    )


def _part_in_a_strategy(prompt: _Prompt) -> ScriptedReply | None:
    last = prompt.heard[-1]
    if candidates := _CANDIDATES.search(last):
        return ScriptedReply(f"vote:{candidates[1].split(' or ')[-1]}")
    if "Reply with JSON only" in last and (workers := prompt.members):
        tasks: list[dict[str, Any]] = [
            {"id": f"t{at + 1}", "description": _task(at, prompt), "agent": name} for at, name in enumerate(workers)
        ]
        tasks[-1]["depends_on"] = [task["id"] for task in tasks[:-1]]
        return ScriptedReply(json.dumps({"tasks": tasks}, ensure_ascii=False))
    return next(
        (ScriptedReply(f"{_LABEL} {duty} {_GO_REAL}") for words, duty in _DUTIES.items() if words in last), None
    )


def _task(number: int, prompt: _Prompt) -> str:
    return f"{_TASKS[number % len(_TASKS)]}: {prompt.subject}"


def _typed_answer(prompt: _Prompt) -> ScriptedReply | None:
    asked = _SCHEMA.search(f"{prompt.system}\n{prompt.heard[-1]}")
    return ScriptedReply(json.dumps(_example(json.loads(asked[1])))) if asked else None


def _example(schema: Any, depth: int = 0) -> Any:
    """Return a value of the schema's shape. It meets a plain schema, and not one with patterns or references."""
    if not isinstance(schema, dict) or depth > _SCHEMA_DEPTH:
        return None
    if schema.get("enum"):
        return schema["enum"][0]
    match schema.get("type"):
        case "object":
            return {name: _example(each, depth + 1) for name, each in schema.get("properties", {}).items()}
        case "array":
            return [_example(schema.get("items", {}), depth + 1)]
        case "integer" | "number":
            return schema.get("minimum", 0)
        case "boolean":
            return False
    return _LABEL
