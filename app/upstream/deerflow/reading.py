"""What DeerFlow tells only through a run's messages: a failure, a question, and the use of a skill."""

import re
from collections.abc import Sequence
from typing import Any

from app.errors import UpstreamError
from app.settings import name_key
from app.upstream.protocol import TurnInput
from app.upstream.remote.failures import public_text
from app.upstream.remote.server import EarlyStop, RemoteVerdict
from muster.messages import ORCHESTRATION
from muster.teams.messages import ThreadMessage, text_of

_FAILURE_OPENINGS = ("LLM request failed:", "The configured LLM provider")
_OPENAI_STYLE = ("openai", "deepseek")
"""LangChain's clients that take a stream which just closes for a whole one."""
_GUARD = re.compile(r"\[(FORCED STOP|TOKEN BUDGET EXCEEDED)\] .{1,300} results collected so far\.\s*\Z")
_ICON = re.compile(r"\A[^\w\s]{1,2} ")
_SKILL_FILE = re.compile(r"/mnt/skills/(?:.*/)?([^/]+)/SKILL\.md")
_SKILL_NAME = re.compile(r"""^name:[ \t]*["']?([^"'\r\n]+)""", re.M)


def check_for_failure(written: Sequence[ThreadMessage]) -> None:
    if not written or written[-1]["type"] != "ai":
        return
    last = written[-1]
    text, about, counted = text_of(last), last.get("response_metadata") or {}, last.get("usage_metadata")
    # The May version has no flag. A model's own words never come without metadata, whatever they open with.
    unflagged = text.startswith(_FAILURE_OPENINGS) and not (about or counted)
    if unflagged or last["additional_kwargs"].get("deerflow_error_fallback"):
        raise UpstreamError(f"The model call failed on DeerFlow: {public_text(text)}.")
    if about.get("model_provider") in _OPENAI_STYLE and not (about.get("finish_reason") or counted):
        raise UpstreamError("The model's stream to DeerFlow was cut off before the answer had ended. Send it again.")
    if _GUARD.search(text[-500:]):
        raise UpstreamError(
            "DeerFlow stopped the agent, for its calls of one tool or its tokens. Give it a narrower task."
        )


def question_in(written: Sequence[ThreadMessage]) -> str | None:
    """With the context and the options that DeerFlow has added."""
    for message in reversed(written):
        if message["type"] != "tool":
            break
        if message.get("name") == "ask_clarification" and message.get("status") != "error":
            return _ICON.sub("", text_of(message))
    return None


def stop_in(turn: TurnInput, written: Sequence[ThreadMessage]) -> EarlyStop | None:
    calls: dict[str, dict[str, Any]] = {}
    for count, message in enumerate(written, 1):
        calls |= {call["id"]: call for call in message.get("tool_calls") or ()}
        # DeerFlow would tell the leader that there is no such tool, and call the model again.
        if turn.leading and any(call["name"] == ORCHESTRATION for call in calls.values()):
            return EarlyStop(written[:count], RemoteVerdict())
        skill = _skill_read(calls.get(message.get("tool_call_id", "")), message)
        # A leader reads its own skill in order to dispatch, and has yet to do that.
        if skill and name_key(skill) in turn.stop_skills - ({ORCHESTRATION} if turn.leading else set()):
            return EarlyStop(written[:count], RemoteVerdict(stopped_on=skill))
    return None


def _skill_read(call: dict[str, Any] | None, result: ThreadMessage) -> str | None:
    """A skill's name is in its front matter, and need not be its folder's."""
    path = _SKILL_FILE.fullmatch(str(call["args"].get("path"))) if call and call["name"] == "read_file" else None
    if not path or result.get("status") == "error" or text_of(result).startswith("Error"):
        return None
    named = _SKILL_NAME.search(text_of(result).partition("\n---")[0])
    return (named or path)[1].strip()
