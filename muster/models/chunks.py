"""Reads the chunks of a chat completion, in the many shapes that servers give them."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from muster.messages import ToolCallPart
from muster.models.config import ModelConfig
from muster.models.failures import NOT_A_COMPLETION, NoCompletion, TransientError, failure_in_reply
from muster.models.reply import BYTES_A_CALL, ReplyBuilder
from muster.models.thinking import TAGS, THINK, Tags
from muster.plain_json import read_json
from muster.usage import Usage, reported_usage

_JOINED_DETAILS = ("text", "summary")


@dataclass(slots=True)
class _OpenCall:
    id: str
    index: int | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None

    def is_continued_by(self, name: str, arguments: object) -> bool:
        """Whether a piece that has this call's index and another id belongs to it all the same."""
        if name and (name != self.name or (self.arguments and not arguments)):
            return False
        if name and self.arguments not in ([], ["{}"]) and self.arguments[-1].rstrip().endswith("}"):
            with suppress(ValueError):
                orjson.loads("".join(self.arguments))
                return False
        return not (name and arguments == "{}" and self.arguments == ["{}"])


class ChunkReader(ReplyBuilder):
    def __init__(self, model: ModelConfig, request_bytes: int, tags: Tags = TAGS) -> None:
        super().__init__(model, request_bytes, tags)
        self._open_calls: list[_OpenCall] = []
        self._refused = self._is_whole = False
        self._reasoning_field: str | None = None
        self._details: list[dict[str, Any]] = []

    def add(self, data: bytes, *, whole: bool = False) -> None:
        """Take one chunk of a stream or, with `whole`, the body of a plain reply."""
        self._is_whole = whole
        try:
            chunk = orjson.loads(data)
            if error := chunk.get("error") or (chunk.get("object") == "error" and chunk):
                raise failure_in_reply(self._model, error)
            if usage := chunk.get("usage"):
                self._usage = _usage(usage)
            if whole and not (chunk.get("choices") and "message" in chunk["choices"][0]):
                raise NoCompletion(self._model.name, chunk, self._usage or Usage())
            for choice in (chunk.get("choices") or ())[:1]:
                self._add_delta(choice.get("message" if whole else "delta") or {}, whole)
                if finish := choice.get("finish_reason") or (whole and "stop"):
                    self.finish_reason = "refusal" if self._refused else finish
        except (ValueError, TypeError, AttributeError, KeyError):
            raise TransientError(NOT_A_COMPLETION.format(self._model.name)) from None
        if self.size > self._model.max_reply_bytes:
            raise self.too_long()

    def _calls(self) -> list[ToolCallPart]:
        # A last piece with no arguments and a new id only closes the call before it.
        calls = [
            call
            for earlier, call in zip([None, *self._open_calls], self._open_calls, strict=False)
            if call.arguments
            or not earlier
            or (earlier.name, earlier.index) != (call.name, call.index)
            or self._is_whole
        ]
        return [ToolCallPart(call.id, call.name, "".join(call.arguments), call.extra_content) for call in calls]

    def _state(self, thinking_in_tags: str) -> object:
        """`request_body` gives thinking back in the form that this names."""
        if self._details:
            return {"field": "reasoning_details", "details": self._details}
        if thinking_in_tags and not self._reasoning:
            return {"field": THINK if "".join(self._text).lstrip().startswith(THINK) else None}
        return (
            {"field": self._reasoning_field}
            if self._reasoning_field and (self._reasoning or self._open_calls)
            else None
        )

    def _add_delta(self, delta: dict[str, Any], whole: bool) -> None:
        if content := delta.get("content"):
            self._add_content(content)
            if len(delta) == 1:
                return
        for name in ("reasoning_content", "reasoning"):
            if (reasoning := delta.get(name)) is not None and not (self._reasoning and name != self._reasoning_field):
                self._reasoning_field = name
                if reasoning:
                    self._write(self._reasoning, reasoning)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        if delta.get("refusal"):  # OpenAI's, in place of the content.
            self._refused = True
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece, whole)
        if function := delta.get("function_call"):  # The API's first form of a call.
            self._add_to_call({"function": function}, whole)

    def _add_content(self, content: Any) -> None:
        if not isinstance(content, list):
            self._write(self._text, content)
            return
        for part in content:
            if isinstance(part, str):
                self._write(self._text, part)
            elif part.get("type") in ("thinking", "reasoning"):
                self._reasoning_field = "content"
                self._write(self._reasoning, _text_in(part.get("thinking") or part.get("summary") or part))
            elif part.get("type") == "refusal":
                self._refused = True
            else:
                self._write(self._text, _text_in(part))

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a block of thinking in pieces, and its provider checks the signature of the whole."""
        self.size += len(written := orjson.dumps(detail))
        detail, last = read_json(written), self._details[-1] if self._details else {}
        is_same = all(last.get(key) == detail.get(key) for key in ("type", "index")) and "data" not in detail
        if last and is_same and not last.get("signature"):
            joined = {key: (last.get(key) or "") + detail[key] for key in _JOINED_DETAILS if detail.get(key)}
            last |= {key: value for key, value in detail.items() if value} | joined
        else:
            self._details.append(dict(detail))

    def _add_to_call(self, piece: dict[str, Any], whole: bool) -> None:
        function = piece.get("function") or {}
        name, arguments = str(function.get("name") or ""), function.get("arguments")
        call_id, index = str(piece.get("id") or ""), None if piece.get("index") is None else int(piece["index"])
        if whole or not (call := self._continued(call_id, index, name, arguments)):
            self._open_calls.append(call := _OpenCall(call_id, index))
            self.size += BYTES_A_CALL + len(call_id)
        elif call_id and call_id != call.id and not arguments:  # Or a stream of nothing but ids would have no end.
            self.size += BYTES_A_CALL + len(call_id)
        if not call.name:
            call.name = name
            self.size += len(name)
        if extra_content := piece.get("extra_content"):
            self.size += len(written := orjson.dumps(extra_content))
            call.extra_content = read_json(written)
        if arguments:
            if call.arguments == ["{}"]:  # Some servers open a call with this, and then send its arguments.
                call.arguments.clear()
            self._write(call.arguments, arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode())

    def _continued(self, call_id: str, index: int | None, name: str, arguments: object) -> _OpenCall | None:
        """Return the call that a piece extends. Servers leave out the id or the index, or repeat or renew either."""
        for call in reversed(self._open_calls):
            if call_id and call.id == call_id and (index is None or call.index in (None, index) or not name):
                return call
            if index is not None and call.index == index:
                is_same = call.is_continued_by(name, arguments) if call_id else name in ("", call.name) or not call.name
                return call if is_same else None
        last = self._open_calls[-1] if self._open_calls else None
        if not last or (name and index is not None):
            return None
        return last if not call_id or last.is_continued_by(name, arguments) else None


def _text_in(part: Any) -> str:
    if isinstance(part, list):
        return "".join([each if isinstance(each, str) else each.get("text") or "" for each in part])
    return part if isinstance(part, str) else part.get("text") or ""


def _usage(wire: dict[str, Any]) -> Usage | None:
    details = wire.get("prompt_tokens_details") or {}
    read = wire.get("prompt_cache_hit_tokens") or details.get("cached_tokens")
    written = details.get("cache_write_tokens") or wire.get("cache_creation_input_tokens")
    prompt, completion, total = (int(wire.get(f"{part}_tokens") or 0) for part in ("prompt", "completion", "total"))
    return reported_usage(prompt, completion, total, int(read or 0), int(written or 0))
