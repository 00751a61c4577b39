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
_SHORTEST_USEFUL = 48
_IMAGE_TOKENS = 1600
_WRITTEN = (Text, Thinking)
_CUT = "\n[... cut to fit ...]\n"

_OPENING = Message.of("user", "(The conversation began earlier.)")
_BRIDGE = Message.of("assistant", "(Waiting for the next message.)")
"""Between a tool's result and a user's message. Mistral's API and templates refuse one straight after the other."""
_MISTRAL = re.compile(r"(mi[sx]|minis|magis|devs|codes|pix)tral", re.I)
_NO_IMAGE = "\n[An image is left out here: you cannot see images.]"


@dataclass(slots=True, eq=False)
class _Item:
    """What stays or goes as one: a message, with the results of its tool calls."""

    messages: list[Message]
    size: int
    keep: TrimPriority


def fit(
    messages: Sequence[Message], model: ModelConfig, reserved: int = 0, at_most: int | None = None
) -> list[Message]:
    """`messages`, less whatever leaves no room for a reply and for `reserved` tokens, or takes them past `at_most`.

    What the agent has already heard goes first: overheard messages, then its own exchanges, each oldest first.
    What it has overheard since it last spoke, and what it needs in part, may claim three quarters of the room.
    The user's own words go last, and leave a third of the room to what the agent needs in part.
    """
    items, window = _items(messages), model.window
    budget = prompt_room(model, at_most) - reserved
    if _size(items) <= budget:
        return list(messages)

    essential = _size([item for item in items if item.keep is TrimPriority.ALWAYS])
    if essential > window:
        raise ProviderError(f"The message and its instructions take {past_window(essential, model)}")
    room = max(budget - essential, 0)
    said = [item for item in items if item.keep is TrimPriority.LAST]
    needed = _size([item for item in items if item.keep is TrimPriority.IN_PART])
    # The first message tends to hold the goal and its constraints, so it outlasts all but the latest.
    _squeeze([*said[1:-1], *said[:1], *said[1:][-1:]], max(room - needed, room * 2 // 3))
    room -= _size(said)
    spoke_at = max((at for at, item in enumerate(items) if _is_earlier_reply(item)), default=0)
    heard = [item for item in items[:spoke_at] if item.keep is TrimPriority.LEAST]
    news = [
        item
        for at, item in enumerate(items)
        if item.keep is TrimPriority.IN_PART or (item.keep is TrimPriority.LEAST and at >= spoke_at)
    ]
    exchanges = [item for item in items if item.keep is TrimPriority.WHILE_ROOM]

    _squeeze(news, max(room - _size(exchanges), room * 3 // 4))
    excess = _size(heard) + _size(exchanges) + _size(news) - room
    # Cutting in large steps leaves the start unchanged for many turns, and providers charge less for a known prefix.
    step = max(budget // 8, 1)
    rounded_up = math.ceil(excess / step) * step
    if excess > _size(heard):
        _drop(exchanges, rounded_up - _size(heard))
    _drop(heard, rounded_up)
    return [message for item in items for message in item.messages]


def past_window(tokens: int, model: ModelConfig) -> str:
    """Return the end of a sentence on a message that is too long, and the remedy."""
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
    if isinstance(part, _WRITTEN):
        return estimate_tokens(part.text)
    if isinstance(part, ToolCallPart):
        return estimate_tokens(part.arguments)
    return _IMAGE_TOKENS if isinstance(part, Image) else 0


def _is_earlier_reply(item: _Item) -> bool:
    return item.keep is TrimPriority.WHILE_ROOM and item.messages[0].role == "assistant"


def _size(items: Sequence[_Item]) -> int:
    return sum(item.size for item in items)


def _drop(items: Sequence[_Item], amount: int) -> None:
    """Empty the oldest items until `amount` is freed."""
    for item in items:
        if amount <= 0:
            return
        amount -= item.size
        item.messages, item.size = [], 0


def _squeeze(news: Sequence[_Item], room: int) -> None:
    """Drop what was merely overheard, but for the newest item; then shorten the longest of the rest evenly."""
    _drop([item for item in news[:-1] if item.keep is TrimPriority.LEAST], _size(news) - room)
    left = [item for item in news if item.messages]
    if _size(left) <= room:
        return
    too_many = max(len(left) - room // _SHORTEST_USEFUL, 0)
    _drop(left[:too_many], _size(left))
    for count, item in zip(range(len(left) - too_many, 0, -1), sorted(left[too_many:], key=_own_size), strict=True):
        share = room // count
        if item.size > share:
            item.messages, item.size = _within(item.messages, share), share
        room -= item.size


def _own_size(item: _Item) -> int:
    return item.size


def _within(messages: Sequence[Message], tokens: int) -> list[Message]:
    """Where a message calls tools, their arguments may take half, and their results share the rest."""
    first, *results = messages
    if not results:
        return [first.with_text(shortened(first.text, tokens - _MESSAGE_OVERHEAD))]
    if _size(_items([first])) > tokens // 2:
        each = tokens // 2 // (len(results) + 1) - _MESSAGE_OVERHEAD
        calls = (_with_less(call, each) for call in first.tool_calls)
        thinking = [Thinking(_CUT)] if first.thinking else []
        state = [first.provider_state] if first.provider_state else []
        first = replace(first, parts=(Text(shortened(first.text, each)), *thinking, *calls, *state))
    each = (tokens - _size(_items([first]))) // len(results) - _MESSAGE_OVERHEAD
    return [first, *(result.with_text(shortened(result.text, each)) for result in results)]


def _with_less(call: ToolCallPart, tokens: int) -> ToolCallPart:
    """Its arguments must stay JSON, in which quoting may double them."""
    if estimate_tokens(call.arguments) <= tokens:
        return call
    return replace(call, arguments=orjson.dumps({"shortened": shortened(call.arguments, tokens // 2)}).decode())


def shortened(text: str, tokens: int) -> str:
    """Return its start and its end, where a report has its subject and its conclusion."""
    data, half = text.encode(), max((tokens * 3 - len(_CUT)) // 2, 1)
    if len(data) <= 2 * half + len(_CUT):
        return text
    return data[:half].decode(errors="ignore") + _CUT + data[-half:].decode(errors="ignore")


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
