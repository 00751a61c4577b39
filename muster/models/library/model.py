"""A `Model` on pydantic-ai's model layer, under our deadline, limits, retries and errors."""

import asyncio
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import orjson
from pydantic import TypeAdapter, ValidationError
from pydantic_ai import exceptions as failures
from pydantic_ai import messages as library
from pydantic_ai import models
from pydantic_ai.direct import model_request_stream
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from muster import telemetry
from muster.concurrency import deadline_in
from muster.exceptions import ProviderError
from muster.messages import Image, Message, Reply, ToolCallPart
from muster.models.config import ModelConfig
from muster.models.failures import (
    ContextOverflow,
    EmptyReply,
    ModelUnusable,
    RequestRefused,
    TransientError,
    failure_in_reply,
    quote,
    refusal,
    timed_out,
    unreachable,
)
from muster.models.model import Listener, Request
from muster.models.reply import BYTES_A_CALL, ReplyBuilder, state_for
from muster.usage import reported_usage

_Part = library.TextPart | library.ThinkingPart | library.ToolCallPart
_PARTS = TypeAdapter(list[_Part])


def state_of(response: library.ModelResponse) -> dict[str, Any] | None:
    """Return a response's parts with their ids and signatures, less the text and the arguments that a message has."""
    parts = [part for part in response.parts if isinstance(part, _Part)]
    if not any(part.id or part.provider_details or isinstance(part, library.ThinkingPart) for part in parts):
        return None
    bare = [
        replace(part, content="", citations=None)
        if isinstance(part, library.TextPart)
        else replace(part, args=None)
        if isinstance(part, library.ToolCallPart)
        else part
        for part in parts
    ]
    about = {"provider_name": response.provider_name, "model_name": response.model_name}
    return about | {"parts": _PARTS.dump_python(bare, mode="json", exclude_none=True)}


def as_library_messages(config: ModelConfig, messages: Sequence[Message]) -> list[library.ModelMessage]:
    converted: list[library.ModelMessage] = []
    tool_names: dict[str, str] = {}
    for message in messages:
        if message.role == "assistant":
            tool_names = {call.id: call.name for call in message.tool_calls}
            converted.append(_response(config, message))
        elif converted and isinstance(last := converted[-1], library.ModelRequest):
            last.parts = [*last.parts, _request_part(message, tool_names)]
        else:
            converted.append(library.ModelRequest([_request_part(message, tool_names)]))
    return converted


def _request_part(message: Message, tool_names: dict[str, str]) -> library.ModelRequestPart:
    if result := message.result:
        return library.ToolReturnPart(tool_names.get(result.call_id, result.tool), message.text, result.call_id)
    if message.role not in ("user", "tool"):
        return library.SystemPromptPart(message.text)
    images = list(map(_image, message.images))
    return library.UserPromptPart([*filter(None, [message.text]), *images] if images else message.text)


def _image(image: Image) -> library.UserContent:
    is_inline = image.url.startswith("data:")
    return library.BinaryContent.from_data_uri(image.url) if is_inline else library.ImageUrl(image.url)


def _response(config: ModelConfig, message: Message) -> library.ModelResponse:
    """Thinking goes back only to the server that wrote it, and as that server wrote it."""
    state = state_for(config, message)
    try:
        data = state.data if state else {}
        stored, about = (
            _PARTS.validate_python(data["parts"]),
            {key: data[key] for key in ("provider_name", "model_name")},
        )
    except (ValidationError, KeyError, TypeError):  # It has none, or a client has written the thread.
        stored, about = [], {}
    return library.ModelResponse(list(_filled(stored, message)), **about)


def _filled(stored: Sequence[_Part], message: Message) -> Iterator[_Part]:
    text, calls = message.text, list(message.tool_calls)
    for part in (*stored, library.TextPart("")):
        if isinstance(part, library.ThinkingPart):
            yield part
        elif isinstance(part, library.ToolCallPart):
            if calls:
                call = calls.pop(0)
                yield replace(part, tool_name=call.name, args=call.arguments, tool_call_id=call.id)
        elif text:
            yield replace(part, content=text)
            text = ""
    yield from (library.ToolCallPart(call.name, call.arguments, call.id) for call in calls)


class Oversized(Exception):
    """A body or an event is past the limit, or is compressed and so may be."""


class Redirected(Exception):
    """Its argument is the status."""


@dataclass(frozen=True, slots=True)
class LibraryModel:
    config: ModelConfig
    model: models.Model

    def fingerprint(self, request: Request) -> object:
        config = self.config
        options = config.model_dump(mode="json", include={"temperature", "max_tokens", "thinking", "extra_body"})
        said = [(message.role, repr(message.parts)) for message in request.messages]
        return (
            config.provider,
            config.url,
            config.served_name,
            options,
            said,
            repr(request.tools),
            request.response_format,
        )

    async def complete(self, request: Request, listener: Listener) -> Reply:
        """The reply is always streamed: Anthropic refuses a long one otherwise."""
        config = self.config
        size = sum(len(message.text.encode()) for message in request.messages) + len(str(request.tools))
        reader = _EventReader(config, size, request.thinking_tags())
        may_be_charged = heard = is_listening = False
        try:
            async with (
                deadline_in(config.timeout) as deadline,
                model_request_stream(
                    self.model,
                    as_library_messages(config, request.messages),
                    model_settings=self._settings(request),
                    model_request_parameters=_parameters(request),
                    instrument=False,
                ) as stream,
            ):
                may_be_charged = is_listening = True
                await listener.accepted()
                is_listening = False
                async for event in stream:
                    reader.add(event)
                    deadline.set(config.timeout)
                    if any(news := reader.take_new_text()):
                        heard = True
                        listener.wrote(*news)
                reader.end(stream.get())
        except asyncio.CancelledError:
            may_be_charged = True
            raise
        except Exception as raised:
            if is_listening and not isinstance(raised, TimeoutError):
                raise
            may_be_charged |= isinstance(raised, TimeoutError)
            error = _ours(config, raised, reader)
            if isinstance(error, TransientError):
                error.retry_now &= not heard
            raise error from None
        finally:
            if may_be_charged:
                listener.spent(usage := reader.usage())
        try:
            reply = reader.reply(usage)
        except TransientError as error:
            error.retry_now &= not heard
            raise
        if any(news := reader.take_new_text(last=True)):
            listener.wrote(*news)
        return reply

    def _settings(self, request: Request) -> ModelSettings:
        config = self.config
        wanted: dict[str, Any] = config.model_dump(include={"temperature", "max_tokens", "thinking"}) | {
            "max_retries": 0,
            # Writing to a cache costs extra, so it is asked for only where the prompt's start will be sent again.
            "cache": bool(request.stream or request.tools),
            "openai_store": False if config.uses_responses else None,
            "extra_headers": (telemetry.trace_headers() | config.extra_headers()) or None,
        }
        settings = {key: value for key, value in wanted.items() if key not in self.model.unsupported_settings}
        # The library warns where it cannot send this.
        settings["extra_body"] = {key: value for key, value in config.extra_body.items() if value is not None} or None
        return cast(ModelSettings, {key: value for key, value in settings.items() if value is not None})


def _parameters(request: Request) -> models.ModelRequestParameters:
    tools = [
        ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=dict(tool.parameters))
        for tool in request.tools
    ]
    return models.ModelRequestParameters(function_tools=tools, **_output(request.response_format or {}))


def _output(response_format: Mapping[str, Any]) -> dict[str, Any]:
    if response_format.get("type") not in ("json_object", "json_schema"):
        return {}
    wanted = response_format.get("json_schema") or {}
    schema = wanted.get("schema")
    output = OutputObjectDefinition(schema or {"type": "object"}, wanted.get("name"), strict=wanted.get("strict"))
    return {"output_mode": "native" if schema else "prompted", "output_object": output}


class _EventReader(ReplyBuilder):
    _response = library.ModelResponse([])

    def add(self, event: library.ModelResponseStreamEvent) -> None:
        piece = event.part if isinstance(event, library.PartStartEvent) else getattr(event, "delta", None)
        match piece:
            case library.TextPart(content=text) | library.TextPartDelta(content_delta=text):
                self._write(self._text, text)
            case library.ThinkingPart(content=thought) | library.ThinkingPartDelta(content_delta=thought):
                self._write(self._reasoning, thought or "")
                self.size += 1
            case library.ToolCallPart(args=arguments):
                self.size += BYTES_A_CALL + len(str(arguments))
            case library.ToolCallPartDelta(args_delta=arguments):
                self.size += len(str(arguments))
        if self.size > self._model.max_reply_bytes:
            raise self.too_long()

    def end(self, response: library.ModelResponse) -> None:
        self._response, usage = response, response.usage
        self.finish_reason = response.finish_reason if response.state == "complete" else None
        counts = usage.input_tokens, usage.output_tokens, 0, usage.cache_read_tokens, usage.cache_write_tokens
        self._usage = reported_usage(*counts)

    def _calls(self) -> list[ToolCallPart]:
        parts = (part for part in self._response.parts if isinstance(part, library.ToolCallPart))
        return [call for part in parts for call in _calls_in(part)]

    def _state(self, thinking_in_tags: str) -> object:
        return state_of(self._response)


def _calls_in(part: library.ToolCallPart) -> list[ToolCallPart]:
    """The library joins all pieces of one index, also where a server repeats the name or has several calls there."""
    name = repeated[1] if (repeated := re.fullmatch(r"(.{3,64}?)\1+", part.tool_name)) else part.tool_name
    written = part.args if isinstance(part.args, str) else orjson.dumps(part.args or {}).decode()
    pieces, rest = list[str](), written.strip().removeprefix("{}") or written
    with suppress(ValueError, RecursionError):
        while repeated and rest:
            end = json.JSONDecoder().raw_decode(rest)[1]
            pieces, rest = [*pieces, rest[:end]], rest[end:].lstrip()
    return [ToolCallPart(part.tool_call_id, name, each) for each in ([*pieces, rest] if rest or not pieces else pieces)]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _ours(config: ModelConfig, error: Exception, reader: ReplyBuilder) -> ProviderError:
    """The library's messages hold the provider's whole answer, so only a masked line of them is kept."""
    for cause in _causes(error):  # An SDK takes these two for failures of the connection.
        if isinstance(cause, Oversized | Redirected):
            return reader.too_long() if isinstance(cause, Oversized) else refusal(config, cause.args[0], {}, None)
    name, body = config.name, getattr(error, "body", None)
    said = quote(body, config.without_secrets) or quote(str(error), config.without_secrets) or type(error).__name__
    match error:
        case ProviderError():
            return error
        case TimeoutError():
            return timed_out(config)
        case failures.ModelContextWindowExceededError():
            return ContextOverflow(f"Model {name!r} refused the prompt: {said}.")
        case failures.ModelQuotaExceededError():
            return ModelUnusable(f"Model {name!r} refused the call: {said}. Check the account's balance.")
        case failures.ModelHTTPError():
            found = refusal(config, error.status_code, {}, body.encode() if isinstance(body, str) else body)
            if isinstance(found, TransientError):
                found.retry_after = error.retry_after or 0
            return found
        case failures.ContentFilterError():
            return ProviderError(f"The provider of model {name!r} withheld its answer. Reword the request.")
        case failures.ModelEmptyResponseError():
            return EmptyReply(f"Model {name!r} gave an empty answer. Try again.")
        case failures.ModelConnectionError():
            return unreachable(config, error.__cause__ or error)
        case failures.ModelRequestRejectedError() | failures.UserError() | Warning():
            return RequestRefused(f"Model {name!r} cannot take this request: {said}.")
    return failure_in_reply(config, body or said)
