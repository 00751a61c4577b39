"""Puts a reply together as it arrives, in any wire format, and decides whether it is an answer."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from muster.cache import request_fingerprint
from muster.exceptions import ProviderError
from muster.messages import Message, Part, ProviderState, Reply, Thinking, ToolCallPart
from muster.models.config import ModelConfig
from muster.models.failures import EmptyReply, TransientError
from muster.usage import Usage, estimate_tokens

Tags = Mapping[str, str]
"""Each closing tag by its opening tag."""

THINK = "<think>"
_ORDINARY_WORDS = ("thinking", "thought", "reasoning")
TAGS: Tags = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "seed:think", "mm:think", *_ORDINARY_WORDS)},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
_OF_ORDINARY_WORD = re.compile(f"<({'|'.join(_ORDINARY_WORDS)})>")

BYTES_A_CALL = 4096
"""Counted for each tool call, so that what bounds a reply's size bounds the number of its calls too."""
_LENGTH_FINISHES = {"length", "max_tokens", "model_context_window_exceeded"}
_FAILED_FINISHES = {
    "insufficient_system_resource",
    "aborted",
    "abort",
    "network_error",
    "error",
    "function_call_filter",
}
FILTERED_FINISHES = {"sensitive", "content_filter", "safety", "recitation", "refusal"}


def tags_after(prompt: str) -> Tags:
    """Return the tags of a reply to `prompt`. One that the prompt itself names is a format that its author wants."""
    named = {match[0] for match in _OF_ORDINARY_WORD.finditer(prompt)}
    return {opening: closing for opening, closing in TAGS.items() if opening not in named} if named else TAGS


def split_thinking(text: str, tags: Tags = TAGS) -> tuple[str, str]:
    """A whole message as (answer, thinking)."""
    if opening := _opening_of(start := text.lstrip(), tags):
        thinking, _, answer = start[len(opening) :].partition(tags[opening])
        return answer.lstrip(), thinking.strip()
    # Some chat templates write the opening tag into the prompt, so only the closing one comes back.
    for opening, closing in tags.items():
        if closing in text and (close := _lone(closing).search(text)):
            before = text[: close.start()]
            in_code = before.count("`") % 2 and not before.endswith("\n")
            # A tag that is an ordinary word is also found in documents, so it counts only at the end of a line.
            is_of_a_document = _OF_ORDINARY_WORD.fullmatch(opening) and (
                before.count("```") % 2 or text[close.end() : close.end() + 1] != "\n"
            )
            if not (in_code or is_of_a_document or opening in before):
                return text[close.end() :].lstrip(), before.strip()
    return text, ""


@lru_cache
def _lone(closing: str) -> re.Pattern[str]:
    """A tag between quotes or spaces is one that the answer talks about."""
    return re.compile(rf"""(?<![ `'"]){re.escape(closing)}|{re.escape(closing)}(?![ `'".,])""")


def _opening_of(text: str, tags: Tags) -> str | None:
    return next((opening for opening in tags if text.startswith(opening)), None)


class ThinkingSplitter:
    """Does the same piece by piece, holding back only what may be the start of a tag.

    Thinking with no opening tag looks like an answer until it closes, so here it passes as one.
    """

    def __init__(self, tags: Tags) -> None:
        self._tags = tags
        self._held = ""
        self._closing: str | None = None
        """The tag that will end the thinking which is under way."""
        self._has_thought = False
        self._answering = False

    def feed(self, piece: str) -> tuple[str, str]:
        """The next (answer, thinking) that is certain."""
        if self._answering:
            return piece, ""
        text, self._held = self._held + piece, ""
        if not self._closing:
            text = text.lstrip()
            if self._has_thought:
                self._answering = bool(text)
                return text, ""
            if not (opening := _opening_of(text, self._tags)):
                if any(each.startswith(text) for each in self._tags):
                    self._held = text
                    return "", ""
                self._answering = True
                return text, ""
            self._closing, text = self._tags[opening], text[len(opening) :]

        thinking, closed, after = text.partition(self._closing)
        if closed:
            self._closing, self._has_thought = None, True
            return self.feed(after)[0], thinking
        for start in range(max(len(text) - len(self._closing), 0), len(text)):
            if self._closing.startswith(text[start:]):
                text, self._held = text[:start], text[start:]
                break
        return "", text

    def rest(self) -> tuple[str, str]:
        """What was held back, once no more is coming."""
        return ("", self._held) if self._closing else (self._held, "")


def server_of(config: ModelConfig) -> str:
    """Name the server and the API that a `ProviderState` is for, without giving away an address."""
    library = config.uses_library and (config.provider, config.uses_responses)
    return request_fingerprint(url=config.url, library=library)[:12]


def state_for(config: ModelConfig, message: Message) -> ProviderState | None:
    """Return the state of a message, where this model's server wrote it."""
    return state if (state := message.provider_state) and state.server == server_of(config) else None


class ReplyBuilder:
    """One try's reply so far. A subclass reads its wire format into this."""

    def __init__(self, model: ModelConfig, request_bytes: int, tags: Tags = TAGS) -> None:
        self._model = model
        self._request_bytes = request_bytes
        self._tags = tags
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._usage: Usage | None = None
        self._splitter = ThinkingSplitter(tags)
        self._text_shown = 0
        self._reasoning_shown = 0
        self.finish_reason: str | None = None
        self.size = 0
        """Bytes that the model has written. Keep-alives add none, so this is the measure of progress."""

    def take_new_text(self, *, last: bool = False) -> tuple[str, str]:
        """The (text, reasoning) that arrived since this was last asked."""
        text, thinking = self._splitter.feed("".join(self._text[self._text_shown :]))
        reasoning = "".join(self._reasoning[self._reasoning_shown :]) + thinking
        self._text_shown, self._reasoning_shown = len(self._text), len(self._reasoning)
        if last:
            held_text, held_thinking = self._splitter.rest()
            return text + held_text, reasoning + held_thinking
        return text, reasoning

    def usage(self) -> Usage:
        """The provider's count where it finished and gave one, else ours."""
        usage = self._usage if self.finish_reason else None
        if usage is None or not usage.total_tokens:
            written = "".join([*self._text, *self._reasoning, *(call.arguments for call in self._calls())])
            usage = Usage(self._request_bytes // 3, estimate_tokens(written), estimated=True)
        return self._model.priced(usage)

    def reply(self, usage: Usage) -> Reply:
        """The finished answer. Raises where the stream was cut, withheld or empty."""
        # Some servers write the reason in capitals, or add a detail after a colon.
        name, finish = self._model.name, str(self.finish_reason or "").partition(":")[0].lower()
        if not finish:
            raise TransientError(f"The answer of model {name!r} broke off before its end. Try again.")
        if finish in _FAILED_FINISHES:
            raise TransientError(f"Model {name!r} gave up on its answer ({finish}). Try again.")
        if finish in FILTERED_FINISHES:
            raise ProviderError(f"The provider of model {name!r} withheld its answer ({finish}). Reword the request.")

        text, in_tags = split_thinking("".join(self._text), self._tags)
        # Whether there are calls is told by the calls: Gemini finishes with `stop` either way.
        parts: list[Part] = list(with_own_ids(self._calls()))
        truncated = finish in _LENGTH_FINISHES
        if not (text.strip() or parts):
            if truncated:
                raise ProviderError(
                    f"Model {name!r} gave an empty answer. It ran out of tokens first: raise max_tokens."
                )
            raise EmptyReply(f"Model {name!r} gave an empty answer. Try again.")
        if thinking := "".join(self._reasoning) + in_tags:
            parts.insert(0, Thinking(thinking))
        if (state := self._state(in_tags)) is not None:
            parts.append(ProviderState(server_of(self._model), state))
        return Reply(Message.of("assistant", text, *parts), usage, truncated)

    def too_long(self) -> ProviderError:
        return ProviderError(
            f"Model {self._model.name!r} sent more than {self._model.max_reply_bytes} bytes in one reply. "
            "Set its max_tokens, or raise its max_reply_bytes."
        )

    def _calls(self) -> list[ToolCallPart]:
        raise NotImplementedError

    def _state(self, thinking_in_tags: str) -> object:
        """Return what the server wants back with this reply, as JSON holds it. None for nothing."""
        raise NotImplementedError

    def _write(self, pieces: list[str], piece: str) -> None:
        self.size += len(piece.encode())
        pieces.append(piece)


def with_own_ids(calls: Iterable[ToolCallPart]) -> Iterator[ToolCallPart]:
    """Give an id to each call that has none, or another's."""
    taken = {""}
    for call in calls:
        yield replace(call, id=f"call_{secrets.token_hex(6)}") if call.id in taken else call
        taken.add(call.id)
