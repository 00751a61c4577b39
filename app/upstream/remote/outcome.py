"""What a run that is over amounts to. It is read from the thread: streamed chunks also hold retries and titles."""

from collections.abc import Sequence

from pydantic_core import to_json

from app.errors import UpstreamError
from app.upstream.protocol import END_FRAME, TurnInput, UpstreamOutcome
from app.upstream.remote.run import RemoteRun
from app.upstream.remote.server import RemoteServer, RemoteThreadState
from muster.messages import ORCHESTRATION
from muster.models.reply import FILTERED_FINISHES
from muster.models.thinking import split_thinking
from muster.teams.messages import ThreadMessage, text_of

_AT_LENGTH_LIMIT = ("length", "max_tokens")


def outcome_of(
    run: RemoteRun, server: RemoteServer, turn: TurnInput, before: RemoteThreadState, after: RemoteThreadState
) -> UpstreamOutcome:
    """Raises unless the agent has answered, asked, stopped on a skill or, as a leader, handed out tasks."""
    written: Sequence[ThreadMessage] = server.written(before, after)
    # The frame that showed the stop may have been lost in a gap.
    stop = run.stop or server.stop_in(turn, written)
    written, verdict = stop or (written, server.judge(written, after))
    if run.status == "interrupted" and not (stop or verdict.question):
        raise UpstreamError(f"{server.name} has stopped this turn. Send it again.", phrase="interrupted")
    if run.status not in ("success", "interrupted") and not stop:
        raise UpstreamError(f"{server.name} failed in this turn: {run.cause or 'its log has the cause'}.")

    if verdict.paused and not verdict.question:
        raise UpstreamError(f"{server.name} paused this turn at a breakpoint. Have the graph ask with interrupt().")

    last: ThreadMessage = next((message for message in reversed(written) if message["type"] == "ai"), {"content": ""})
    ending = last.get("response_metadata") or {}
    finish = str(ending.get("finish_reason") or ending.get("stop_reason")).lower()
    if finish in FILTERED_FINISHES:
        raise UpstreamError("The model's provider withheld the answer, or a part of it. Reword the message.")
    text = split_thinking(text_of(last))[0]
    calls = [*(last.get("tool_calls") or ()), *(last.get("invalid_tool_calls") or ())]
    dispatched = turn.leading and any(call.get("name") == ORCHESTRATION for call in calls)
    if not (verdict.question or verdict.stopped_on or dispatched):
        text = _answer(server, text, written, ended_on_call=bool(calls))

    whole = b"event: values\ndata: %b\n\n" % to_json(after.values) if run.has_gap and turn.sends_values else b""
    return UpstreamOutcome(
        written,
        text,
        run_id=run.id,
        closing_frames=(whole, run.end_frame or END_FRAME),
        truncated=finish in _AT_LENGTH_LIMIT,
        stopped_on=verdict.stopped_on,
        question=verdict.question,
        summarised=bool(server.missing_messages(after, server.messages(before))),
    )


def _answer(server: RemoteServer, text: str, written: Sequence[ThreadMessage], *, ended_on_call: bool) -> str:
    if ended_on_call:
        # A tool may end the run with its result. What the agent said before calling it is no answer.
        last = written[-1]
        text = text_of(last) if last["type"] == "tool" and last.get("status") != "error" else ""
    if not text.strip():
        raise UpstreamError(f"{server.name} ended this turn with an empty answer. Ask again, or try another model.")
    return text
