"""Puts a reply together from a provider's chunks, and decides whether it is an answer."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import orjson

from muster.exceptions import ProviderError
from muster.messages import Message, Reply, Thinking, ToolCall
from muster.models.config import ModelConfig
from muster.models.failures import NOT_A_COMPLETION, EmptyReply, NoCompletion, TransientError, quote
from muster.models.thinking import ThinkingSplitter, split_thinking
from muster.plain_json import read_json
from muster.usage import Usage, estimate_tokens

_MAX_TOKENS = 10**8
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


@dataclass(slots=True)
class _OpenCall:
    id: str
    index: int | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None


class ReplyBuilder:
    """One attempt's reply so far."""

    def __init__(self, model: ModelConfig, key: str, request_bytes: int) -> None:
        self._model = model
        self._key = key
        self._request_bytes = request_bytes
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_OpenCall] = []
        self._usage: Usage | None = None
        self._refused = False
        self._splitter = ThinkingSplitter()
        self._text_shown = 0
        self._reasoning_shown = 0
        self.finish_reason: str | None = None
        self.size = 0
        """Bytes that the model has written. Keep-alives add none, so this is the measure of progress."""

    def add(self, data: bytes, *, whole: bool = False) -> None:
        """Take one chunk of a stream or, with `whole`, the body of a plain reply."""
        try:
            chunk = orjson.loads(data)
            if error := chunk.get("error") or (chunk.get("object") == "error" and chunk):
                raise TransientError(f"Model {self._model.name!r} failed: {quote(error, self._key) or 'no reason'}.")
            if usage := chunk.get("usage"):
                self._usage = _usage(usage)
            if whole and not (chunk.get("choices") and "message" in chunk["choices"][0]):
                raise NoCompletion(self._model.name, chunk, self._usage or Usage())
            for choice in (chunk.get("choices") or ())[:1]:
                self._add_delta(choice.get("message" if whole else "delta") or {}, whole)
                self.finish_reason = choice.get("finish_reason") or ("stop" if whole else self.finish_reason)
        except (ValueError, TypeError, AttributeError, KeyError):
            raise TransientError(NOT_A_COMPLETION.format(self._model.name)) from None
        if self.size > self._model.max_reply_bytes:
            raise self.too_long()

    def news(self, *, last: bool = False) -> tuple[str, str]:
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
            written = "".join([*self._text, *self._reasoning, *(p for call in self._calls for p in call.arguments)])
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
        if self._refused:
            finish = "refusal"
        if finish in FILTERED_FINISHES:
            raise ProviderError(f"The provider of model {name!r} withheld its answer ({finish}). Reword the request.")

        text, thinking = split_thinking("".join(self._text))
        # Whether there are calls is told by the calls: Gemini finishes with `stop` either way.
        calls = tuple(
            ToolCall(call.id or f"call_{secrets.token_hex(6)}", call.name, "".join(call.arguments), call.extra_content)
            for call in self._calls
        )
        truncated = finish in _LENGTH_FINISHES
        if not (text.strip() or calls):
            if truncated:
                raise ProviderError(
                    f"Model {name!r} gave an empty answer. It ran out of tokens first: raise max_tokens."
                )
            raise EmptyReply(f"Model {name!r} gave an empty answer. Try again.")
        thinking = "".join(self._reasoning) + thinking
        message = Message.of("assistant", text, *([Thinking(thinking)] if thinking else []), *calls)
        return Reply(message, usage, truncated)

    def too_long(self) -> ProviderError:
        return ProviderError(
            f"Model {self._model.name!r} sent more than {self._model.max_reply_bytes} bytes in one reply. "
            "Set its max_tokens, or raise its max_reply_bytes."
        )

    def _add_delta(self, delta: dict[str, Any], whole: bool) -> None:
        if text := delta.get("content"):
            self._write(self._text, text)
        if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
            self._write(self._reasoning, reasoning)
        if delta.get("refusal"):  # OpenAI's, in place of the content.
            self._refused = True
        for piece in delta.get("tool_calls") or ():
            call = self._call_for(piece, whole)
            function = piece.get("function") or {}
            if not call.name:
                call.name = str(function.get("name") or "")
                self.size += len(call.name)
            if extra_content := piece.get("extra_content"):
                self.size += len(written := orjson.dumps(extra_content))
                call.extra_content = read_json(written)
            if arguments := function.get("arguments"):
                self._write(
                    call.arguments, arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
                )

    def _call_for(self, piece: dict[str, Any], whole: bool) -> _OpenCall:
        """A new id opens a call. Otherwise the piece extends the call at its index, else the last one."""
        call_id, index = str(piece.get("id") or ""), piece.get("index")
        index = None if index is None else int(index)
        named = bool((piece.get("function") or {}).get("name"))
        if not whole:
            for call in reversed(self._calls):
                if call.id == call_id if call_id else index is not None and call.index == index:
                    return call
            # With no ids at all, only a name at a new index can tell a second call from the first.
            if self._calls and not call_id and not (named and index is not None):
                return self._calls[-1]
        self._calls.append(_OpenCall(call_id, index))
        self.size += 4096 + len(call_id)  # What bounds the reply's size then bounds the number of calls too.
        return self._calls[-1]

    def _write(self, pieces: list[str], piece: str) -> None:
        self.size += len(piece.encode())
        pieces.append(piece)


def _usage(wire: dict[str, Any]) -> Usage | None:
    """None for counts that cannot be true. They would refund a budget, or overflow a column."""
    cached = wire.get("prompt_cache_hit_tokens") or (wire.get("prompt_tokens_details") or {}).get("cached_tokens")
    prompt, completion, total = (int(wire.get(f"{part}_tokens") or 0) for part in ("prompt", "completion", "total"))
    if not all(0 <= count <= _MAX_TOKENS for count in (prompt, completion, total)):
        return None
    return Usage(
        prompt, completion, min(max(int(cached or 0), 0), prompt), other_tokens=max(total - prompt - completion, 0)
    )
