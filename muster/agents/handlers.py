"""The handlers of `mock`, `echo`, `custom`, `http` and `cli` agents."""

import asyncio
import pkgutil
from asyncio.subprocess import Process
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import HttpUrl

from muster import extras
from muster.agents.backend import Handler
from muster.exceptions import AgentError, ConfigError
from muster.models.client import shared_client
from muster.models.config import MAX_REPLY_BYTES
from muster.models.http import NetworkError, read_up_to
from muster.security import without_secrets
from muster.telemetry import trace_headers
from muster.tools.process import kill, start
from muster.validation import as_json, read_json

_STDERR_SHOWN = 2000


@dataclass(frozen=True, slots=True)
class Endpoint:
    """POSTs `{message}`, with `context` where there is some. No error names the URL, which may hold a secret."""

    agent: str
    url: HttpUrl = field(repr=False)
    timeout: float = 5
    send_context: bool = True

    async def __call__(self, message: object, context: list[dict[str, Any]] | None = None) -> Any:
        sent = {"message": message} | ({"context": context} if context and self.send_context else {})
        content, headers = as_json(sent), {"content-type": "application/json", **trace_headers()}
        http = (await shared_client()).http
        try:
            async with (
                asyncio.timeout(self.timeout),
                http.request("POST", str(self.url), headers, content) as response,
            ):
                if response.status >= 300:
                    raise AgentError(f"Agent {self.agent!r} answered HTTP {response.status}. Check its url.")
                body = await read_up_to(response, MAX_REPLY_BYTES)
        except NetworkError as error:
            raise AgentError(f"Agent {self.agent!r} cannot be reached ({type(error).__name__}).") from None
        except TimeoutError:
            raise AgentError(f"Agent {self.agent!r} hit its timeout of {self.timeout:g} s.") from None
        if len(body) > MAX_REPLY_BYTES:
            raise AgentError(f"Agent {self.agent!r} sent more than {MAX_REPLY_BYTES} bytes in one reply.")
        text = (await _text(body, response.headers.get("content-type", ""))).removeprefix("\ufeff")
        try:
            return read_json(text)
        except ValueError:
            return text


async def _text(body: bytes, content_type: str) -> str:
    httpx, headers = await extras.load("httpx"), {b"content-type": content_type.encode(errors="replace")}
    return str(httpx.Response(200, content=body, headers=headers).text)


@dataclass(frozen=True, slots=True)
class Program:
    """Runs with no shell. It reads the context on standard input, and gets the message there too or as an argument."""

    agent: str
    command: str
    args: Sequence[str] = ()
    timeout: float = 300
    cwd: str | None = None
    encoding: str = "utf-8"
    stdin: bool = False
    send_context: bool = True

    async def __call__(self, message: object, context: list[dict[str, Any]] | None = None) -> str:
        text = str(message)
        piped = [str(each["content"]) for each in context or () if self.send_context] + [text] * self.stdin
        process = await self._start([] if self.stdin else [self._as_argument(text)])
        try:
            async with asyncio.timeout(self.timeout):
                _, stdout, stderr = await asyncio.gather(
                    self._feed(process, "\n\n".join(piped)), self._read(process.stdout), self._read(process.stderr)
                )
                code = await process.wait()
        except BaseException as error:
            await kill(process)
            if isinstance(error, TimeoutError):
                raise AgentError(f"Agent {self.agent!r} hit its timeout of {self.timeout:g} s.") from None
            raise
        if code:
            raise AgentError(f"Agent {self.agent!r} exited {code}: {without_secrets(stderr)[-_STDERR_SHOWN:]}")
        return stdout or without_secrets(stderr)

    def _as_argument(self, text: str) -> str:
        """With a space before it, a program cannot take the text for an option."""
        return f" {text}" if text.startswith("-") and "--" not in self.args else text

    async def _start(self, more: list[str]) -> Process:
        try:
            if any("\0" in argument for argument in more):
                raise ValueError
            return await start(self.command, *self.args, *more, cwd=self.cwd)
        except FileNotFoundError:
            missing = "the command, or its cwd, was" if self.cwd else "the command was"
            raise AgentError(f"Agent {self.agent!r} cannot run {self.command!r}: {missing} not found.") from None
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "an argument cannot hold this text"
            raise AgentError(
                f"Agent {self.agent!r} cannot run {self.command!r}: {cause}. With `stdin: true` it takes any message."
            ) from None

    async def _feed(self, process: Process, text: str) -> None:
        assert process.stdin
        # A program need not read its input. uvloop says so with a RuntimeError.
        with suppress(ConnectionError, RuntimeError):
            process.stdin.write(text.encode(self.encoding, errors="replace"))
        process.stdin.close()

    async def _read(self, pipe: asyncio.StreamReader | None) -> str:
        assert pipe
        try:
            await pipe.readexactly(MAX_REPLY_BYTES + 1)
        except asyncio.IncompleteReadError as ended:
            return ended.partial.decode(self.encoding, errors="replace").strip()
        raise AgentError(f"Agent {self.agent!r} wrote more than {MAX_REPLY_BYTES} bytes in one reply.")


def mock(agent: str, message_template: str = "{msg}") -> Handler:
    async def fill(message: object) -> str:
        try:
            return message_template.format(msg=message, name=agent)
        except (LookupError, ValueError, AttributeError, TypeError):
            return str(message)

    return fill


def echo(agent: str) -> Handler:
    return mock(agent, "{name} echo: {msg}")


def custom(agent: str, handler: object) -> Handler:
    try:
        handler = pkgutil.resolve_name(handler) if isinstance(handler, str) else handler
    except (ImportError, AttributeError, ValueError):
        handler = None
    if not callable(handler):
        raise ConfigError(f"The handler of {agent!r} must be callable, or name a function as `module:function`.")
    return handler
