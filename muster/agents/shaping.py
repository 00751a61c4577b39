"""Shapes a stored history into one that every provider and chat template accepts."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import orjson

from muster.agents.window import fit
from muster.messages import INTERRUPTED_CALL, Message, Part, ToolCallPart, ToolResult, TrimPriority
from muster.models.config import ModelConfig
from muster.tools.toolbox import wire_name

_OPENING = Message.of("user", "(The conversation began earlier.)")
_BRIDGE = Message.of("assistant", "(Waiting for the next message.)")
"""Between a tool's result and a user's message. Mistral's API and templates refuse one straight after the other."""
_MISTRAL = re.compile(r"(mi[sx]|minis|magis|devs|codes|pix)tral", re.I)
_NO_IMAGE = "\n[An image is left out here: you cannot see images.]"


def normalize_history(
    system: str,
    history: Sequence[Message],
    model: ModelConfig,
    *,
    with_tools: bool,
    reserved: int = 0,
    at_most: int | None = None,
) -> list[Message]:
    """One leading system message, then turns that alternate, with every tool call answered, all in the window."""
    system = _joined(system, *(message.text for message in history if message.role == "system"))
    head = [Message.of("system", system, keep=TrimPriority.ALWAYS)] if system else []
    fitted = fit([*head, *_paired(history)], model, reserved, at_most)[len(head) :]
    turns = _merged(fitted if with_tools else [_as_text(message) for message in fitted])
    if _MISTRAL.search(f"{model.provider} {model.served_name}"):
        turns = list(map(_with_short_ids, turns))
    return [*head, *([_OPENING] if turns and turns[0].role != "user" else []), *turns]


def without_images(message: Message) -> Message:
    if not (images := message.images):
        return message
    rest = replace(message, parts=tuple(part for part in message.parts if part not in images), given=None)
    return rest.with_text(message.text + _NO_IMAGE * len(images))


def _paired(history: Sequence[Message]) -> Iterator[Message]:
    """Each call directly followed by its result. Results without a call, and empty messages, are left out."""
    # A result that a retry has added may stand far from its call, after which it is named.
    by_id = {message.id: message for message in history if message.role == "tool"}
    for position, message in enumerate(history):
        if message.role in ("system", "tool") or not (message.text or message.tool_calls or message.images):
            continue
        if message.role == "user" or not message.tool_calls:
            yield message
            continue
        parts = (_replayable(part) if isinstance(part, ToolCallPart) else part for part in message.parts)
        yield replace(message, parts=tuple(parts))
        results = _results_after(history, position)
        for place, call in enumerate(message.tool_calls):
            named = by_id.get(f"{message.id}-{place}")
            result = named if named and named.result and named.result.call_id == call.id else results.get(call.id)
            yield result or Message.of("tool", INTERRUPTED_CALL, ToolResult(call.id), keep=message.keep)


def _results_after(history: Sequence[Message], position: int) -> dict[str, Message]:
    # Some servers number the calls of every reply from 0, so a result counts only up to the next reply.
    results: dict[str, Message] = {}
    for later in range(position + 1, len(history)):
        if history[later].role == "assistant":
            break
        if result := history[later].result:
            results.setdefault(result.call_id, history[later])
    return results


def _replayable(call: ToolCallPart) -> ToolCallPart:
    """Servers check the names of earlier calls and parse their arguments, and would refuse this thread for good."""
    name, arguments = wire_name(call.name or "unnamed"), call.arguments
    try:
        if not isinstance(read := call.read_arguments(), dict):
            raise ValueError
        arguments = arguments if arguments.lstrip().startswith("{") else orjson.dumps(read).decode()
    except ValueError:
        arguments = orjson.dumps({"unreadable": arguments}).decode()
    return replace(call, name=name, arguments=arguments)


def _with_short_ids(message: Message) -> Message:
    """Mistral's API and templates take only ids of nine letters and digits, which other models' calls do not have."""

    def short(call_id: str) -> str:
        return call_id if len(call_id) == 9 and call_id.isalnum() else hashlib.sha256(call_id.encode()).hexdigest()[:9]

    def mended(part: Part) -> Part:
        if isinstance(part, ToolResult):
            return replace(part, call_id=short(part.call_id))
        return replace(part, id=short(part.id)) if isinstance(part, ToolCallPart) else part

    return replace(message, parts=tuple(map(mended, message.parts)))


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
        elif runs and (runs[-1][0].role, message.role) == ("tool", "user"):
            runs += [[_BRIDGE], [message]]
        else:
            runs.append([message])
    return [_as_one(run) if run[1:] else run[0] for run in runs]


def _as_one(messages: Sequence[Message]) -> Message:
    last = messages[-1].with_text(_joined(*(message.text for message in messages)))
    images = [image for message in messages[:-1] for image in message.images]
    return replace(last, parts=(last.parts[0], *images, *last.parts[1:])) if images else last


def _joined(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)
