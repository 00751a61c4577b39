"""Normalizes a stored history into one that every provider and chat template accepts, and fits it into the window.

Sizes here are estimated tokens.
"""

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import orjson

from muster.exceptions import ProviderError
from muster.messages import (
    INTERRUPTED_CALL,
    Image,
    Message,
    Part,
    Text,
    Thinking,
    ToolCallPart,
    ToolResult,
    TrimPriority,
)
from muster.models.config import ModelConfig
from muster.tools.toolbox import wire_name
from muster.usage import estimate_tokens

_MESSAGE_OVERHEAD = 4
_MAX_DEFAULT_RESERVE = 8192
_MIN_ITEM_TOKENS = 48
_IMAGE_TOKENS = 1600
_TEXT_PARTS = (Text, Thinking)
_CUT_MARKER = "\n[... cut to fit ...]\n"

_OPENING_MESSAGE = Message.of("user", "(The conversation began earlier.)")
_BRIDGE_MESSAGE = Message.of("assistant", "(Waiting for the next message.)")
"""Goes between a tool's result and a user's message, as Mistral's API and templates refuse the two in a row."""
_MISTRAL = re.compile(r"(mi[sx]|minis|magis|devs|codes|pix)tral", re.I)
_NO_IMAGE = "\n[An image is left out here: you cannot see images.]"


@dataclass(slots=True, eq=False)
class _Item:
    """A message with the results of its tool calls, which are kept or dropped together."""

    messages: list[Message]
    size: int
    keep: TrimPriority


# Fitting a history into the window.


def fit(
    messages: Sequence[Message], model: ModelConfig, reserved: int = 0, at_most: int | None = None
) -> list[Message]:
    """Trim `messages` to leave room for a reply and for `reserved` tokens, in a prompt of `at_most` tokens.

    Old notices about teammates are dropped first, and then the agent's own exchanges, each oldest first.
    Notices since the agent's last reply, with the `SHORTEN` messages, may take three quarters of the room.
    The user's own words are cut last, but leave a third of the room to the `SHORTEN` messages.
    """
    items, window = _items(messages), model.window
    budget = prompt_room(model, at_most) - reserved
    if _size(items) <= budget:
        return list(messages)

    essential = _size([item for item in items if item.keep is TrimPriority.ALWAYS])
    if essential > window:
        raise ProviderError(f"The message and its instructions take {past_window(essential, model)}")
    room = max(budget - essential, 0)
    user_items = [item for item in items if item.keep is TrimPriority.LAST]
    needed = _size([item for item in items if item.keep is TrimPriority.SHORTEN])
    # The first message tends to hold the goal and its constraints, so it outlasts all but the latest.
    _squeeze([*user_items[1:-1], *user_items[:1], *user_items[1:][-1:]], max(room - needed, room * 2 // 3))
    room -= _size(user_items)
    last_reply_at = max((at for at, item in enumerate(items) if _is_earlier_reply(item)), default=0)
    old_notices = [item for item in items[:last_reply_at] if item.keep is TrimPriority.DROP_FIRST]
    recent = [
        item
        for at, item in enumerate(items)
        if item.keep is TrimPriority.SHORTEN or (item.keep is TrimPriority.DROP_FIRST and at >= last_reply_at)
    ]
    exchanges = [item for item in items if item.keep is TrimPriority.NORMAL]

    _squeeze(recent, max(room - _size(exchanges), room * 3 // 4))
    excess = _size(old_notices) + _size(exchanges) + _size(recent) - room
    # Cutting in large steps leaves the start unchanged for many turns, and providers charge less for a known prefix.
    step = max(budget // 8, 1)
    rounded_up = math.ceil(excess / step) * step
    if excess > _size(old_notices):
        _drop(exchanges, rounded_up - _size(old_notices))
    _drop(old_notices, rounded_up)
    return [message for item in items for message in item.messages]


def past_window(tokens: int, model: ModelConfig) -> str:
    """Return the end of the error message for a text that exceeds the model's window, with the remedy."""
    return (
        f"about {tokens} tokens, and model {model.name!r} holds {model.window}. "
        "Shorten the message, or send its text as a file. If the model holds more, raise its context_tokens."
    )


def prompt_room(model: ModelConfig, at_most: int | None = None) -> int:
    """Return the tokens that a prompt may take: the window, less room for the reply."""
    window = model.window
    return min(window - min(model.max_tokens or _MAX_DEFAULT_RESERVE, window // 4), at_most or window)


def size_of(messages: Sequence[Message]) -> int:
    return _size(_items(messages))


def _items(messages: Sequence[Message]) -> list[_Item]:
    items: list[_Item] = []
    for message in messages:
        size = _MESSAGE_OVERHEAD + sum(map(_part_size, message.parts))
        if message.role == "tool":
            items[-1].messages.append(message)
            items[-1].size += size
        else:
            items.append(_Item([message], size, message.keep))
    return items


def _part_size(part: Part) -> int:
    if isinstance(part, _TEXT_PARTS):
        return estimate_tokens(part.text)
    if isinstance(part, ToolCallPart):
        return estimate_tokens(part.arguments)
    return _IMAGE_TOKENS if isinstance(part, Image) else 0


def _is_earlier_reply(item: _Item) -> bool:
    return item.keep is TrimPriority.NORMAL and item.messages[0].role == "assistant"


def _size(items: Sequence[_Item]) -> int:
    return sum(item.size for item in items)


def _drop(items: Sequence[_Item], amount: int) -> None:
    """Empty the oldest items until `amount` is freed."""
    for item in items:
        if amount <= 0:
            return
        amount -= item.size
        item.messages, item.size = [], 0


def _squeeze(recent: Sequence[_Item], room: int) -> None:
    """Fit the items into `room`: drop `DROP_FIRST` items other than the newest, then shorten the longest evenly."""
    _drop([item for item in recent[:-1] if item.keep is TrimPriority.DROP_FIRST], _size(recent) - room)
    left = [item for item in recent if item.messages]
    if _size(left) <= room:
        return
    too_many = max(len(left) - room // _MIN_ITEM_TOKENS, 0)
    _drop(left[:too_many], _size(left))
    for count, item in zip(range(len(left) - too_many, 0, -1), sorted(left[too_many:], key=_item_size), strict=True):
        share = room // count
        if item.size > share:
            item.messages, item.size = _shortened_item(item.messages, share), share
        room -= item.size


def _item_size(item: _Item) -> int:
    return item.size


def _shortened_item(messages: Sequence[Message], tokens: int) -> list[Message]:
    """Shorten an item to `tokens`. A message's tool calls may take half of that, and their results share the rest."""
    first, *results = messages
    if not results:
        return [first.with_text(shortened(first.text, tokens - _MESSAGE_OVERHEAD))]
    if _size(_items([first])) > tokens // 2:
        each = tokens // 2 // (len(results) + 1) - _MESSAGE_OVERHEAD
        calls = (_shortened_call(call, each) for call in first.tool_calls)
        thinking = [Thinking(_CUT_MARKER)] if first.thinking else []
        state = [first.provider_state] if first.provider_state else []
        first = replace(first, parts=(Text(shortened(first.text, each)), *thinking, *calls, *state))
    each = (tokens - _size(_items([first]))) // len(results) - _MESSAGE_OVERHEAD
    return [first, *(result.with_text(shortened(result.text, each)) for result in results)]


def _shortened_call(call: ToolCallPart, tokens: int) -> ToolCallPart:
    """Shorten a call's arguments. They must stay valid JSON, whose quoting may double their size."""
    if estimate_tokens(call.arguments) <= tokens:
        return call
    return replace(call, arguments=orjson.dumps({"shortened": shortened(call.arguments, tokens // 2)}).decode())


def shortened(text: str, tokens: int) -> str:
    """Shorten a text to about `tokens`. Keep its start and end, where a report has its subject and conclusion."""
    data, half = text.encode(), max((tokens * 3 - len(_CUT_MARKER)) // 2, 1)
    if len(data) <= 2 * half + len(_CUT_MARKER):
        return text
    return data[:half].decode(errors="ignore") + _CUT_MARKER + data[-half:].decode(errors="ignore")


# Normalizing a history for providers.


def normalize_history(
    system: str,
    history: Sequence[Message],
    model: ModelConfig,
    *,
    with_tools: bool,
    reserved: int = 0,
    at_most: int | None = None,
) -> list[Message]:
    """Return one system message and then alternating turns, with every tool call answered, fitted to the window."""
    system = _joined(system, *(message.text for message in history if message.role == "system"))
    head = [Message.of("system", system, keep=TrimPriority.ALWAYS)] if system else []
    fitted = fit([*head, *_with_results_paired(history)], model, reserved, at_most)[len(head) :]
    turns = _merged(fitted if with_tools else [_as_text(message) for message in fitted])
    if _MISTRAL.search(f"{model.provider} {model.served_name}"):
        turns = list(map(_with_short_ids, turns))
    return [*head, *([_OPENING_MESSAGE] if turns and turns[0].role != "user" else []), *turns]


def without_images(message: Message) -> Message:
    if not (images := message.images):
        return message
    rest = replace(message, parts=tuple(part for part in message.parts if part not in images), given=None)
    return rest.with_text(message.text + _NO_IMAGE * len(images))


def _with_results_paired(history: Sequence[Message]) -> Iterator[Message]:
    """Yield the messages with each tool call followed by its result. Drop empty messages and unmatched results."""
    # A result added by a retry may be far from its call, but its id derives from the id of the call's message.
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
    """Make a call's name and arguments valid. Servers check earlier calls, and would refuse the thread for good."""
    name, arguments = wire_name(call.name or "unnamed"), call.arguments
    try:
        if not isinstance(read := call.read_arguments(), dict):
            raise ValueError
        arguments = arguments if arguments.lstrip().startswith("{") else orjson.dumps(read).decode()
    except ValueError:
        arguments = orjson.dumps({"unreadable": arguments}).decode()
    return replace(call, name=name, arguments=arguments)


def _with_short_ids(message: Message) -> Message:
    """Rewrite tool call ids as nine letters and digits, the only form that Mistral's API and templates accept."""

    def short(call_id: str) -> str:
        return call_id if len(call_id) == 9 and call_id.isalnum() else hashlib.sha256(call_id.encode()).hexdigest()[:9]

    def with_short_id(part: Part) -> Part:
        if isinstance(part, ToolResult):
            return replace(part, call_id=short(part.call_id))
        return replace(part, id=short(part.id)) if isinstance(part, ToolCallPart) else part

    return replace(message, parts=tuple(map(with_short_id, message.parts)))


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
            runs += [[_BRIDGE_MESSAGE], [message]]
        else:
            runs.append([message])
    return [_as_one(run) if run[1:] else run[0] for run in runs]


def _as_one(messages: Sequence[Message]) -> Message:
    last = messages[-1].with_text(_joined(*(message.text for message in messages)))
    images = [image for message in messages[:-1] for image in message.images]
    return replace(last, parts=(last.parts[0], *images, *last.parts[1:])) if images else last


def _joined(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)
