"""The handler of a `cli` agent."""

import asyncio
from asyncio.subprocess import Process
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from muster.exceptions import AgentError
from muster.models.config import MAX_REPLY_BYTES
from muster.security import without_secrets
from muster.tools.process import kill, start

_STDERR_SHOWN = 2000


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
