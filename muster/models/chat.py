"""The chat-completions client: it builds a request, and reads the reply's chunks in the many shapes servers give them.

Under load it lets tokens gather between reads, as a read costs about as much for one token as for ten.
"""

import asyncio
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import orjson

from muster import sse, telemetry
from muster.concurrency import Deadline, deadline_in
from muster.messages import Message, Reply, Text, Tool, ToolCallPart
from muster.models.config import ModelConfig
from muster.models.failures import (
    NOT_A_COMPLETION,
    NoCompletion,
    TransientError,
    failure_in_reply,
    refusal,
    timed_out,
    unreachable,
)
from muster.models.http import HttpResponse, NetworkError, Transport, read_chunk, read_up_to
from muster.models.model import Listener, Request
from muster.models.reply import BYTES_A_CALL, TAGS, THINK, ReplyBuilder, Tags, state_for
from muster.usage import Usage, reported_usage
from muster.validation import read_json

_JOINED_DETAILS = ("text", "summary")

_OPENAI_REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")

_SHORTEST_SECONDS = 0.02
_LONGEST_SECONDS = 0.25


_MAX_ERROR_BYTES = 64 * 1024
_LARGE_CHUNK_BYTES = 16 * 1024
_USAGE_WAIT_SECONDS = 2.0
"""How long a finished answer waits for the chunk that counts its tokens."""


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


def request_body(config: ModelConfig, request: Request) -> dict[str, Any]:
    """An option is sent only when set: some models refuse even its default value."""
    name = config.served_name
    body: dict[str, Any] = {
        "model": name,
        "messages": [_message(config, message, request) for message in request.messages],
        "response_format": request.response_format,
        "temperature": config.temperature,
        "max_tokens": config.max_tokens,
    }
    if request.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if request.tools:
        # No `tool_choice`: a model that thinks refuses a forced one.
        body["tools"] = [_tool(tool) for tool in request.tools]
    if name == "deepseek-flash" and (config.model or config.name) == "deepseek-chat":
        body["thinking"] = {"type": "disabled"}  # The retired model did not think, and its successor would.
    if config.thinking is not None:
        body |= _thinking(config)
    if _OPENAI_REASONING_MODEL.match(name) and (config.provider == "openai" or config.is_at("openai")):
        # These refuse both fields. Other servers silently ignore `max_completion_tokens`, so only these get it.
        body |= {"temperature": None, "max_tokens": None, "max_completion_tokens": config.max_tokens}
    return {key: value for key, value in (body | config.extra_body).items() if value is not None}


def schema_format(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `response_format` that asks for JSON of that schema."""
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": _is_closed(schema)}}


def _is_closed(part: Any) -> bool:
    """OpenAI enforces a schema only where each of its objects requires all its properties, and allows no others."""
    if isinstance(part, list):
        return all(map(_is_closed, part))
    if not isinstance(part, Mapping):
        return True
    if part.get("type") == "object" and not (
        part.get("additionalProperties") is False
        and sorted(map(str, part.get("required", ()))) == sorted(part.get("properties", ()))
    ):
        return False
    return all(map(_is_closed, part.values()))


def _thinking(config: ModelConfig) -> dict[str, Any]:
    if config.provider in ("deepseek", "glm"):
        return {"thinking": {"type": "enabled" if config.thinking else "disabled"}}
    return {"reasoning_effort": "medium" if config.thinking is True else config.thinking or "none"}


def _message(config: ModelConfig, message: Message, request: Request) -> dict[str, Any]:
    if message.given and not request.stream:
        return dict(message.given)
    wire: dict[str, Any] = {"role": message.role, "content": message.text}
    if len(message.parts) == 1 and type(message.parts[0]) is Text:
        return wire
    if images := message.images:
        shown = [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
        wire["content"] = [*([{"type": "text", "text": message.text}] if message.text else []), *shown]
    if calls := message.tool_calls:
        wire["tool_calls"] = [_tool_call(call) for call in calls]
    if message.role == "tool" and (result := message.result):
        wire["tool_call_id"] = result.call_id
    return wire | _earlier_thinking(config, message) if request.tools and message.role == "assistant" else wire


def _earlier_thinking(config: ModelConfig, message: Message) -> dict[str, Any]:
    """With tools, a server refuses a request that leaves out its earlier thinking, or has it in another's form."""
    thinking, state = message.thinking, state_for(config, message)
    if not state:
        # Release 0.1.0 kept no state. DeepSeek wants this field also where another model has made the calls.
        is_wanted = (thinking and not message.provider_state) or (message.tool_calls and config.is_at("deepseek"))
        return {"reasoning_content": thinking} if is_wanted else {}
    match state.data:
        case {"field": "reasoning_details", "details": details}:
            return {"reasoning_details": details}
        case {"field": "reasoning" | "reasoning_content" as field}:
            return {field: thinking}
        case {"field": "content"}:
            thought = {"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}
            return {"content": [thought, *([{"type": "text", "text": message.text}] if message.text else [])]}
        case {"field": "<think>"} if message.tool_calls:
            return {"content": f"<think>\n{thinking}\n</think>\n\n{message.text}"}
    return {}


def _tool(tool: Tool) -> dict[str, Any]:
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
    }


def _tool_call(call: ToolCallPart) -> dict[str, Any]:
    wire = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    return wire | {"extra_content": call.extra_content} if call.extra_content else wire


class ReadThrottle:
    """Spaces out the reads of many streams, once together they come faster than `per_second`."""

    def __init__(self, per_second: float) -> None:
        self._interval = 1 / per_second
        self._next = 0.0

    def next_pause(self) -> float:
        """Count a read, and return the seconds that its stream should wait before the next."""
        now = time.monotonic()
        self._next = min(max(self._next + self._interval, now), now + _LONGEST_SECONDS)
        return pause if (pause := self._next - now) >= _SHORTEST_SECONDS else 0


_READS = ReadThrottle(per_second=2000)


@dataclass(frozen=True, slots=True)
class ChatCompletionsModel:
    """A `Model` on a server that speaks chat completions."""

    config: ModelConfig
    http: Transport

    def fingerprint(self, request: Request) -> object:
        return self.config.url, request_body(self.config, request)

    async def complete(self, request: Request, listener: Listener) -> Reply:
        body = orjson.dumps(request_body(self.config, request))
        call = _Call(self.http, self.config, body, listener)
        try:
            return await call.attempt(ChunkReader(self.config, len(body), request.thinking_tags()))
        except TransientError as error:
            error.retry_now &= not call.heard
            raise


class _Call:
    """One request and its reply."""

    def __init__(self, http: Transport, model: ModelConfig, body: bytes, listener: Listener) -> None:
        self._http = http
        self._model = model
        self._key = model.key()
        self._body = body
        self._listener = listener
        self._accepted = False
        self.heard = False

    async def attempt(self, builder: ChunkReader) -> Reply:
        model = self._model
        abandoned = False
        try:
            # One deadline that only tokens move: a read timeout would be reset by a queued provider's keep-alives.
            async with deadline_in(model.timeout) as deadline:
                await self._exchange(builder, deadline)
        except asyncio.CancelledError:
            abandoned = True
            raise
        except NetworkError as error:
            # Once accepted, the finish reason decides whether the answer is whole.
            if not self._accepted:
                raise unreachable(model, error) from None
        except TimeoutError:
            abandoned = True
            if not builder.finish_reason:
                raise timed_out(model) from None
        except sse.FrameTooLarge:
            raise builder.too_long() from None
        finally:
            # A provider that we stop waiting for may well charge for the prompt.
            if self._accepted or abandoned:
                self._listener.spent(usage := builder.usage())
        reply = builder.reply(usage)
        self._tell(*builder.take_new_text(last=True))
        return reply

    async def _exchange(self, builder: ChunkReader, deadline: Deadline) -> None:
        headers = {"content-type": "application/json", **telemetry.trace_headers()}
        if self._key:
            headers["authorization"] = f"Bearer {self._key}"
        headers |= self._model.extra_headers()
        async with self._http.request("POST", self._model.address("chat/completions"), headers, self._body) as response:
            if response.status >= 300:
                body = await read_up_to(response, _MAX_ERROR_BYTES)
                raise refusal(self._model, response.status, response.headers, body)
            if "text/event-stream" in response.headers.get("content-type", ""):
                await self._accept()
                await self._read_stream(response, builder, deadline)
                return
            body = await read_up_to(response, self._model.max_reply_bytes)
        if len(body) > self._model.max_reply_bytes:
            raise builder.too_long()
        builder.add(body, whole=True)
        deadline.set(math.inf)
        await self._accept()

    async def _read_stream(self, response: HttpResponse, builder: ChunkReader, deadline: Deadline) -> None:
        frames = sse.FrameReader(self._model.max_reply_bytes)
        ended = False
        while chunk := await read_chunk(response):
            size = builder.size
            try:
                done = _assemble(frames.feed(chunk), builder)
            finally:
                self._tell(*builder.take_new_text())
            if done:
                # Reading on to the body's end lets the connection be used again.
                deadline.set(0.1)
                await read_up_to(response, _LARGE_CHUNK_BYTES)
                return
            if builder.finish_reason and not ended:
                ended = True
                deadline.set(_USAGE_WAIT_SECONDS)
            elif builder.size > size:
                deadline.set(self._model.timeout)
            if len(chunk) > _LARGE_CHUNK_BYTES:
                # A compressed body can give a thousand such chunks without one wait for the network.
                await asyncio.sleep(0)
            elif not ended and (seconds := _READS.next_pause()):
                await asyncio.sleep(seconds)
        _assemble([frames.rest()] if frames.rest().rstrip().endswith(b"}") else [], builder)

    async def _accept(self) -> None:
        self._accepted = True
        await self._listener.accepted()

    def _tell(self, text: str, thinking: str) -> None:
        if text or thinking:
            self.heard = True
            self._listener.wrote(text, thinking)


def _assemble(frames: list[bytes], builder: ChunkReader) -> bool:
    """Add frames to the reply. True once the provider says that it is done."""
    for frame in frames:
        if frame[:7] == b"data: {" and b"\n" not in frame:  # Nearly every frame is so, and needs no parsing.
            builder.add(frame[6:])
        elif (event := sse.parse(frame)) and (data := event.data.strip()):
            if data == b"[DONE]":
                return True
            builder.add(data)
    return False
