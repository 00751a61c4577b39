"""Runs a turn as an A2A task. The task's id is recorded, so a later attempt follows the task and does not resend it."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, cast

import httpx
from a2a import types as a2a
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import TaskState
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict

from muster.agents.backend import Prompt
from muster.agents.kinds import AgentConfig
from muster.context import truncate
from muster.exceptions import AgentError, DSMAError
from muster.files.reading import FileError, suffix_for
from muster.files.store import File
from muster.models.client import shared_client
from muster.models.config import MAX_REPLY_BYTES
from muster.models.http import HttpResponse, NetworkError, read_chunk
from muster.run.turn import Answer, Turn
from muster.run.views import Artifact
from muster.security import without_secrets
from muster.telemetry import trace_headers

_DEFAULT_SECONDS = 600
_POLL_SECONDS = 1
_CANCEL_SECONDS = 3
_MAX_RECONNECTS = 5
_MAX_SENT_FILE_BYTES = 5 * 2**20
_MAX_FILES = 20
_MAX_QUESTIONS = 20
_TEXT_SHOWN = 2000
_NO_ANSWER = "The user declines to answer. Go on without."
_RUNNING_STATES = (TaskState.TASK_STATE_UNSPECIFIED, TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
_WAITING_STATES = (TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED)


@asynccontextmanager
async def connect(config: AgentConfig) -> AsyncIterator[Client]:
    """Fetch the agent's card, and yield a client for the agent."""
    url = httpx.URL(str(config.url))
    headers = {name: value.get_secret_value() for name, value in config.headers.items()} | trace_headers()
    transport = _Transport(config.name, url)
    async with httpx.AsyncClient(transport=transport, headers=headers, timeout=None, trust_env=False) as http:
        folder, _, name = str(url).rpartition("/")
        base, path = (folder, name) if url.path.endswith(".json") else (str(url), AGENT_CARD_WELL_KNOWN_PATH)
        card = await A2ACardResolver(http, base, path).get_agent_card()
        settings = ClientConfig(httpx_client=http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"])
        # For version 0.3 it imports more of the SDK.
        yield await asyncio.to_thread(ClientFactory(settings).create, card)


class _Transport(httpx.AsyncBaseTransport):
    """Sends the SDK's requests on the process's own connections, which follow no redirect."""

    def __init__(self, agent: str, allowed: httpx.URL) -> None:
        self._agent, self._allowed = agent, allowed
        self._bytes_left = MAX_REPLY_BYTES

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, allowed = request.url, self._allowed
        if (url.scheme, url.host, url.port) != (allowed.scheme, allowed.host, allowed.port):
            origin = f"{url.scheme}://{url.netloc.decode()}"[:200]
            raise AgentError(
                f"The card of agent {self._agent!r} points to {origin}, and Muster calls only what the config names. "
                "Correct the card, or make that address the agent's url."
            )
        headers = {name: value for name, value in request.headers.items() if name != "accept-encoding"}
        parts = self._exchange(request.method, str(url), headers, await request.aread() or None)
        response = await anext(parts)
        assert not isinstance(response, bytes)
        kind = response.headers.get("content-type", "").encode(errors="replace")
        return httpx.Response(response.status, headers=[(b"content-type", kind)], stream=_Body(parts))

    async def _exchange(
        self, method: str, url: str, headers: dict[str, str], body: bytes | None
    ) -> AsyncGenerator[HttpResponse | bytes]:
        """Yield the response, and then each piece of its body."""
        try:
            async with (await shared_client()).http.request(method, url, headers, body) as response:
                if response.status >= 300 and "json" not in response.headers.get("content-type", ""):
                    raise AgentError(
                        f"Agent {self._agent!r} answered HTTP {response.status}. Check its url and headers."
                    )
                yield response
                while piece := await read_chunk(response):
                    self._bytes_left -= len(piece)
                    if self._bytes_left < 0:
                        raise AgentError(f"Agent {self._agent!r} sent more than {MAX_REPLY_BYTES} bytes for one task.")
                    yield piece
        except NetworkError as error:
            raise ConnectionLost(f"Agent {self._agent!r} cannot be reached ({type(error).__name__}).") from None


class ConnectionLost(AgentError):
    """A request failed on the network. The agent's task may still be running."""


class _Body(httpx.AsyncByteStream):
    def __init__(self, parts: AsyncGenerator[HttpResponse | bytes]) -> None:
        self._parts = parts

    def __aiter__(self) -> AsyncIterator[bytes]:
        return cast(AsyncIterator[bytes], self._parts)

    async def aclose(self) -> None:
        await self._parts.aclose()


class RemoteTask:
    """Sends one turn to an outside agent, and follows the resulting task to its end."""

    def __init__(self, config: AgentConfig, turn: Turn) -> None:
        self._config, self._turn = config, turn
        self._steps = f"a2a/{config.name}/{turn.id}"
        """The prefix of this task's step names. A retry has another turn id, and so opens another task."""
        self._task = a2a.Task()
        self._reply: a2a.Message | None = None
        """The agent's answer, if it replied directly and opened no task."""

    async def answer(self, prompt: Prompt) -> Answer:
        """Return the agent's answer. Raises `AgentError`, or `InputNeeded` while the agent waits for the user."""
        config, seconds = self._config, self._config.timeout or _DEFAULT_SECONDS
        await self._turn.accepted()
        try:
            async with asyncio.timeout(seconds) as deadline, connect(config) as client:
                try:
                    await self._work(client, prompt)
                except (Exception, asyncio.CancelledError):
                    if not self._turn.run.will_be_resumed():
                        await self._cancel(client)
                    raise
        except DSMAError:
            raise
        except Exception as error:
            if deadline.expired():
                raise AgentError(f"Agent {config.name!r} hit its timeout of {seconds:g} s.") from None
            raise AgentError(
                f"Agent {config.name!r} failed: {self._masked(str(error) or type(error).__name__)}"
            ) from None
        return await self._outcome()

    async def _work(self, client: Client, prompt: Prompt) -> None:
        turn = self._turn
        added = await turn.read_steering(1, ())
        if known := turn.steps.get(f"{self._steps}/task"):
            self._task = await client.get_task(a2a.GetTaskRequest(id=str(known)))
        else:
            text = prompt.as_text(added, with_context=self._config.send_context)
            await self._send(client, turn.id, [a2a.Part(text=text), *await self._files()])
        for number in range(1, _MAX_QUESTIONS + 1):
            await self._follow(client)
            if self._task.status.state != TaskState.TASK_STATE_INPUT_REQUIRED:
                return
            question, step = self._status() or "It needs more input.", f"{self._steps}/answer/{number}"
            if step in turn.steps:
                continue
            if "question" not in turn.run.waits_for:
                raise AgentError(
                    f"Agent {self._config.name!r} asks what only a run with ask_user can answer: {question}"
                )
            answer = turn.ask(f"{turn.id}-a2a-{number}", kind="question", question=question).answer
            await self._send(client, f"{turn.id}-{number}", [a2a.Part(text=answer or _NO_ANSWER)], step)
        raise AgentError(f"Agent {self._config.name!r} has asked more than {_MAX_QUESTIONS} questions.")

    async def _send(self, client: Client, message_id: str, parts: Sequence[a2a.Part], step: str = "") -> None:
        """Send a message. Its id is the same in every attempt, so that the agent can detect a repeat."""
        place: dict[str, Any] = {"task_id": self._task.id, "context_id": self._task.context_id}
        message = a2a.Message(message_id=message_id, role=a2a.Role.ROLE_USER, parts=parts, **place)
        self._task.status.state = TaskState.TASK_STATE_SUBMITTED
        # A new task returns at once, as its id is needed early. An answer to a question blocks, or the task might seem
        # to ask that question again.
        waiting = a2a.SendMessageConfiguration(return_immediately=not step)
        try:
            await self._read(client.send_message(a2a.SendMessageRequest(message=message, configuration=waiting)), step)
        except ConnectionLost:
            if (step or f"{self._steps}/task") not in self._turn.steps:
                raise

    async def _follow(self, client: Client) -> None:
        """Wait until the task ends or needs input. If the agent cannot stream, poll it."""
        failures = 0
        while not self._reply and self._task.status.state in _RUNNING_STATES:
            if not self._task.id:
                raise AgentError(f"Agent {self._config.name!r} sent neither an answer nor a task.")
            with suppress(NotImplementedError, ConnectionLost, A2AError):  # It cannot stream, or has just ended.
                await self._read(client.subscribe(a2a.SubscribeToTaskRequest(id=self._task.id)))
            if self._task.status.state in _RUNNING_STATES:
                await asyncio.sleep(_POLL_SECONDS)
                try:
                    self._task, failures = await client.get_task(a2a.GetTaskRequest(id=self._task.id)), 0
                except ConnectionLost:
                    if (failures := failures + 1) > _MAX_RECONNECTS:
                        raise

    async def _read(self, stream: AsyncIterator[a2a.StreamResponse], step: str = "") -> None:
        journal, key = self._turn.run.journal, self._turn.key
        async with aclosing(cast(Any, stream)) as items:
            async for item in items:
                self._add(item)
                for name in filter(None, (f"{self._steps}/task", step)):
                    if self._task.id and name not in self._turn.steps:
                        journal.put(key, name, self._task.id)
                # A stream that answers a question may open with the task as it was before.
                is_stale = item.HasField("task") and self._task.status.state in _WAITING_STATES
                if self._reply or (self._task.status.state not in _RUNNING_STATES and not is_stale):
                    return

    def _add(self, item: a2a.StreamResponse) -> None:
        task = self._task
        match item.WhichOneof("payload"):
            case "message":
                self._reply = item.message
            case "task":
                self._task = item.task
            case "status_update":
                task.id, task.context_id = item.status_update.task_id, item.status_update.context_id
                task.status.CopyFrom(item.status_update.status)
            case "artifact_update":
                update, new = item.artifact_update, item.artifact_update.artifact
                known = next((each for each in reversed(task.artifacts) if each.artifact_id == new.artifact_id), None)
                if known and update.append:
                    known.parts.extend(new.parts)
                else:
                    (known or task.artifacts.add()).CopyFrom(new)
                # Only the first artifact streams, as another may be written between its pieces.
                if new.artifact_id == task.artifacts[0].artifact_id and (update.append or not known):
                    self._turn.wrote(_text_of(new.parts), "")

    async def _cancel(self, client: Client) -> None:
        if self._task.id and self._task.status.state in (*_RUNNING_STATES, *_WAITING_STATES):
            with suppress(Exception):
                await asyncio.wait_for(client.cancel_task(a2a.CancelTaskRequest(id=self._task.id)), _CANCEL_SECONDS)

    async def _files(self) -> list[a2a.Part]:
        store, parts, room = self._turn.run.files, [], _MAX_SENT_FILE_BYTES
        for name, file in store.by_name().items() if self._config.send_context else ():
            if file.size > room:
                self._turn.warnings.append(f"{name} is too large to be sent to {self._config.name}.")
                continue
            room -= file.size
            parts.append(a2a.Part(raw=await store.content(file), filename=name, media_type=file.media_type))
        return parts

    async def _outcome(self) -> Answer:
        task, turn, name = self._task, self._turn, self._config.name
        if not self._reply and task.status.state != TaskState.TASK_STATE_COMPLETED:
            state = TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()
            raise AgentError(f"The task of agent {name!r} has the state {state}. {self._status()}".strip())
        groups = [self._reply.parts] if self._reply else [each.parts for each in task.artifacts]
        texts = [text for parts in groups if (text := _text_of(parts)).strip()]
        texts = texts or [_text_of(task.status.message.parts)]
        files = [part for parts in groups for part in parts if part.WhichOneof("content") in ("raw", "url")]
        notes = [await self._store_file(number, part) for number, part in enumerate(files[:_MAX_FILES])]
        if files[_MAX_FILES:]:
            turn.warnings.append(f"Only the first {_MAX_FILES} files of {name} were kept.")
        if not (texts[0].strip() or turn.presented):
            raise AgentError(f"Agent {name!r} gave an empty answer. {' '.join(notes)}".strip())
        text = "\n\n".join(filter(None, (*texts, *notes)))
        await turn.add_answer(text)
        return Answer(text)

    async def _store_file(self, number: int, part: a2a.Part) -> str:
        """Store a file as an artifact of the run, and return a line that describes it to the team."""
        turn = self._turn
        try:
            if part.url:
                raise FileError("It was given by a URL, and Muster calls only addresses that the config names.")
            file = File(part.filename or f"file{suffix_for(part.media_type)}", part.raw)
            kept = await turn.run.files.add(f"{turn.id}/a2a/{number}", file, turn.spec.agent)
        except FileError as error:
            turn.warnings.append(f"A file of {self._config.name} was not kept. {error}")
            return f"[A file was not kept. {error}]"
        turn.presented.append(Artifact.of(kept))
        return f"[It returned the file {json.dumps(kept.name, ensure_ascii=False)}.]"

    def _status(self) -> str:
        return self._masked(_text_of(self._task.status.message.parts))

    def _masked(self, text: str) -> str:
        url, headers = str(self._config.url), [each.get_secret_value() for each in self._config.headers.values()]
        secrets = (url, url.rstrip("/"), *headers, *(each.rpartition(" ")[2] for each in headers))
        return truncate(without_secrets(text, *secrets), _TEXT_SHOWN)


def _text_of(parts: Iterable[a2a.Part]) -> str:
    """Join the parts into one text, with data parts written as JSON."""
    return "".join(
        json.dumps(MessageToDict(part.data), ensure_ascii=False) if part.HasField("data") else part.text
        for part in parts
    )
