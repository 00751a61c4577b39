"""Shapes a stored history into one that every provider and chat template accepts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import orjson

from muster.agents.window import fit
from muster.messages import INTERRUPTED_CALL, Keep, Message, ToolCall, ToolResult
from muster.models.config import ModelConfig

_OPENING = Message.of("user", "(The conversation began earlier.)")


def shape(
    system: str, history: Sequence[Message], model: ModelConfig, *, with_tools: bool, reserved: int = 0
) -> list[Message]:
    """One leading system message, then turns that alternate, with every tool call answered, all in the window."""
    system = _joined(system, *(message.text for message in history if message.role == "system"))
    head = [Message.of("system", system, keep=Keep.ALWAYS)] if system else []
    fitted = fit([*head, *_paired(history)], model, reserved)[len(head) :]
    turns = _merged(fitted if with_tools else [_as_text(message) for message in fitted])
    return [*head, *([_OPENING] if turns and turns[0].role != "user" else []), *turns]


def _paired(history: Sequence[Message]) -> Iterator[Message]:
    """Each call directly followed by its result. Results without a call, and empty messages, are left out."""
    for position, message in enumerate(history):
        if message.role in ("system", "tool") or not (message.text or message.tool_calls):
            continue
        if not message.tool_calls:
            yield message
            continue
        parts = (_with_json_arguments(part) if isinstance(part, ToolCall) else part for part in message.parts)
        yield replace(message, parts=tuple(parts))
        results = _results_after(history, position)
        for call in message.tool_calls:
            yield results.get(call.id) or Message.of("tool", INTERRUPTED_CALL, ToolResult(call.id), keep=message.keep)


def _results_after(history: Sequence[Message], position: int) -> dict[str, Message]:
    # Some servers number the calls of every reply from 0, so a result counts only up to the next reply.
    results: dict[str, Message] = {}
    for later in range(position + 1, len(history)):
        if history[later].role == "assistant":
            break
        if result := history[later].result:
            results.setdefault(result.call_id, history[later])
    return results


def _with_json_arguments(call: ToolCall) -> ToolCall:
    # Servers parse the arguments of earlier calls, and would refuse this thread for good.
    try:
        if isinstance(orjson.loads(call.arguments), dict):
            return call
    except orjson.JSONDecodeError:
        pass
    return replace(call, arguments=orjson.dumps({"unreadable": call.arguments}).decode())


def _as_text(message: Message) -> Message:
    if message.role == "tool":
        return Message.of("user", message.text)
    if not message.tool_calls:
        return message
    blocks = (f"```{call.name}\n{call.arguments}\n```" for call in message.tool_calls)
    return Message.of("assistant", _joined(message.text, *blocks))


def _merged(messages: Sequence[Message]) -> list[Message]:
    runs: list[list[Message]] = []
    for message in messages:
        if runs and message.role == runs[-1][0].role != "tool":
            runs[-1].append(message)
        else:
            runs.append([message])
    return [run[-1].with_text(_joined(*(m.text for m in run))) if run[1:] else run[0] for run in runs]


def _joined(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)
