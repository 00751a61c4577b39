"""A2A's methods, for one caller and one team. The SDK reads and writes JSON-RPC, in version 1.0 and in 0.3."""

import hashlib
import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NoReturn, cast

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes.common import ServerCallContextBuilder
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import TaskState
from a2a.utils import errors
from a2a.utils.constants import VERSION_HEADER
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from fastapi import Request, Response
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Value
from sse_starlette import EventSourceResponse

from app.adapters.http.a2a import error_response
from app.adapters.http.errors import clear_tracebacks
from app.adapters.http.routing import public_path
from app.adapters.http.streaming import RunFailed, RunFollower, pending_as_question
from app.auth.caller import Caller
from app.bodies import NamedTeam
from app.errors import BadRequest, Forbidden, GatewayError, NotFound, TooMany, Unavailable, public_error
from app.files import FileService
from app.runs.decisions import parse_typed_decision
from app.runs.requests import PendingDecision, RunRequest, SteeringRequest
from app.services import Services
from muster import __version__
from muster.context import truncate
from muster.files.reading import suffix_for
from muster.files.store import MAX_FILES, File
from muster.run import events
from muster.run.views import Pending, RunView, Status
from muster.validation import validated

CONTEXT_KEY = "a2a_context_id"
"""In a run's `metadata`: the id that its client has chosen for the conversation."""
STATES = {
    Status.RUNNING: TaskState.TASK_STATE_WORKING,
    Status.WAITING: TaskState.TASK_STATE_INPUT_REQUIRED,
    Status.SUCCEEDED: TaskState.TASK_STATE_COMPLETED,
    Status.FAILED: TaskState.TASK_STATE_FAILED,
    Status.CANCELLED: TaskState.TASK_STATE_CANCELED,
}
_MAX_INLINE_BYTES = 8 * 2**20
"""Of a task's files together. Further ones are given by their address."""
_TASK_SHOWN = 200

_Update = a2a.Task | a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent
_PAGE_SIZE = 50


def context_of(run: RunView) -> str:
    return run.metadata.get(CONTEXT_KEY, run.conversation_id)


def task_of(run: RunView, artifacts: Sequence[a2a.Artifact] = ()) -> a2a.Task:
    question = _message(run, "question", [a2a.Part(text=run.message)], a2a.Role.ROLE_USER)
    task = a2a.Task(id=run.run_id, context_id=context_of(run), status=status_of(run), artifacts=artifacts)
    task.history.append(question)
    task.metadata.update({"muster": run.model_dump(mode="json", include={"stop_reason", "warnings", "usage"})})
    return task


def status_of(run: RunView) -> a2a.TaskStatus:
    status = a2a.TaskStatus(state=STATES[Status.WAITING if run.pending else run.status])
    if run.pending:
        entries = _data({"pending": [entry.model_dump(mode="json") for entry in run.pending]})
        parts = [a2a.Part(text=pending_as_question(run.pending[0])), entries]
        status.message.CopyFrom(_message(run, run.pending[0].id, parts))
    elif run.status is Status.FAILED:
        status.message.CopyFrom(_message(run, "failure", [a2a.Part(text=str(RunFailed(run)))]))
    status.timestamp.FromDatetime(updated_at(run))
    return status


def updated_at(run: RunView) -> datetime:
    changes = (*(each.requested_at for each in run.pending), *(each.decided_at for each in run.decisions))
    return run.ended_at or max(changes, default=run.created_at)


async def artifacts_of(run: RunView, files: FileService, caller: Caller, base_url: str) -> list[a2a.Artifact]:
    """Return the answer, and then each file that the team has written."""
    if run.final is None:
        return []
    answer = a2a.Part(text=run.final) if run.output is None else _data(run.output)
    artifacts, room = [a2a.Artifact(artifact_id="answer", name="answer", parts=[answer])], _MAX_INLINE_BYTES
    for each in run.artifacts:
        part = a2a.Part(filename=each.name, media_type=each.media_type, url=f"{base_url}/api/files/{each.id}/content")
        try:
            [file] = await files.find(caller.id, [each.id])
            if file.size <= room:
                part.raw, room = b"".join([piece async for piece in files.content(file)]), room - file.size
        except NotFound:
            continue
        artifacts.append(a2a.Artifact(artifact_id=each.id, name=each.name, parts=[part]))
    return artifacts


def progress(run: RunView, news: Sequence[events.LogEvent]) -> Iterator[a2a.TaskStatusUpdateEvent]:
    """Tell of each turn and tool call as it begins."""
    for event in news:
        if isinstance(event, events.TurnStarted) and not event.resumed:
            name, line = "", truncate(" ".join(event.message.split()), _TASK_SHOWN)
        elif isinstance(event, events.ToolStarted):
            name, line = f"-{event.call}", f"{event.tool}(...)"
        else:
            continue
        said = _message(run, f"{event.turn_id}-{event.attempt}{name}", [a2a.Part(text=f"[{event.agent}] {line}")])
        status = a2a.TaskStatus(state=TaskState.TASK_STATE_WORKING, message=said)
        status.timestamp.FromDatetime(event.at)
        yield a2a.TaskStatusUpdateEvent(task_id=run.run_id, context_id=context_of(run), status=status)


def _message(run: RunView, name: str, parts: Sequence[a2a.Part], role: Any = a2a.Role.ROLE_AGENT) -> a2a.Message:
    place: dict[str, Any] = {"task_id": run.run_id, "context_id": context_of(run)}
    return a2a.Message(message_id=f"{run.run_id}-{name}", role=role, parts=parts, **place)


def _data(value: Any) -> a2a.Part:
    return a2a.Part(data=ParseDict(value, Value()), media_type="application/json")


def card_of(team: NamedTeam, url: str) -> dict[str, Any]:
    description = team.description or f"A team of {', '.join(team.agent_names)}."
    bearer = a2a.SecurityScheme(http_auth_security_scheme=a2a.HTTPAuthSecurityScheme(scheme="bearer"))
    ways = [a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=each) for each in ("1.0", "0.3")]
    card = a2a.AgentCard(
        name=team.name,
        description=description,
        version=__version__,
        supported_interfaces=ways,
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"bearer": bearer},
        security_requirements=[a2a.SecurityRequirement(schemes={"bearer": a2a.StringList()})],
        default_input_modes=["text/plain", "application/json", "application/pdf", "image/png", "image/jpeg"],
        default_output_modes=["application/json" if team.output_schema else "text/plain"],
        skills=[a2a.AgentSkill(id=team.name, name=team.name, description=description, tags=team.agent_names)],
    )
    return agent_card_to_dict(card)


async def respond(request: Request, services: Services, caller: Caller, team: NamedTeam) -> Response:
    handler = _Handler(services, caller, team, str(request.base_url.replace(path=public_path(request.scope))))
    body = await request.json()
    is_new = isinstance(body, dict) and str(body.get("method")) in JsonRpcDispatcher.METHOD_TO_MODEL
    versioned = _Versioned(request.headers.get(VERSION_HEADER) or ("1.0" if is_new else "0.3"))
    response = await JsonRpcDispatcher(handler, versioned, enable_v0_3_compat=True).handle_requests(request)
    if isinstance(response, EventSourceResponse):
        limits = services.settings.limits
        response.ping_interval, response.send_timeout = limits.heartbeat_seconds, limits.reader_stall_seconds
        # In version 0.3 the SDK calls the method only now, and a refusal must come before the headers.
        rest = cast(AsyncGenerator[Any], response.body_iterator)
        response.body_iterator = _from(await anext(rest), rest)
        if handler.refusal:
            await rest.aclose()
    return error_response(handler.refusal) if handler.refusal else response


async def _from(first: Any, rest: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
    async with aclosing(rest):
        yield first
        async for item in rest:
            yield item


@dataclass
class _Versioned(ServerCallContextBuilder):
    """The versions have different methods, so a request that names no version is of its method's."""

    version: str

    def build(self, request: Request) -> ServerCallContext:
        return ServerCallContext(state={"headers": {VERSION_HEADER: self.version}})


@dataclass
class _Handler(RequestHandler):
    services: Services
    caller: Caller
    team: NamedTeam
    base_url: str
    refusal: GatewayError | None = None
    """One that A2A leaves to HTTP, such as a role that is too low."""

    async def on_message_send(self, params: a2a.SendMessageRequest, context: object) -> a2a.Task:
        with self._errors():
            follower = await self._accept(params)
            if not params.configuration.return_immediately:
                async with aclosing(follower.batches({"turn.delta"})) as batches:
                    async for _ in batches:
                        pass
            run = follower.outcome or await self._run(follower.run_id)
            return apply_history_length(await self._task(run), params.configuration)

    async def on_message_send_stream(self, params: a2a.SendMessageRequest, context: object) -> AsyncGenerator[_Update]:
        with self._errors():
            follower = await self._accept(params)
            async with aclosing(self._updates(follower, await self._run(follower.run_id))) as updates:
                async for update in updates:
                    yield update

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: object
    ) -> AsyncGenerator[_Update]:
        with self._errors():
            if (run := await self._run(params.id)).ended_at:
                raise errors.UnsupportedOperationError("This task has ended. Get it instead.")
            follower = RunFollower(self.services.runs, self.caller, run.run_id)
            # Whoever subscribes to a task that waits wants to hear how it goes on.
            async with aclosing(self._updates(follower, run, until_waiting=not run.pending)) as updates:
                async for update in updates:
                    yield update

    async def on_get_task(self, params: a2a.GetTaskRequest, context: object) -> a2a.Task:
        with self._errors():
            validate_history_length(params)
            return apply_history_length(await self._task(await self._run(params.id)), params)

    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: object) -> a2a.Task:
        with self._errors():
            if (await self._run(params.id)).ended_at:
                raise errors.TaskNotCancelableError("This task has ended.")
            return await self._task(await self.services.runs.cancel(self.caller, params.id))

    async def on_list_tasks(self, params: a2a.ListTasksRequest, context: object) -> a2a.ListTasksResponse:
        with self._errors():
            validate_history_length(params)
            if params.HasField("page_size"):
                validate_page_size(params.page_size)
            if params.page_token and not (params.page_token.isdecimal() and len(params.page_token) < 18):
                raise BadRequest("pageToken is not one that this server gave.")
            runs, size = self.services.runs, params.page_size or _PAGE_SIZE
            status = next((ours for ours, theirs in STATES.items() if theirs == params.status), None)
            if params.status and not status:
                return a2a.ListTasksResponse(page_size=size)
            conversation = (await runs.conversation(self.caller, params.context_id))[0] if params.context_id else None
            cursor = int(params.page_token) if params.page_token else None
            page = await runs.page(self.caller, status, cursor, size, conversation, team=self.team.name)
            total = await runs.count(self.caller, status, conversation, self.team.name)
            listed = a2a.ListTasksResponse(next_page_token=page.next_cursor, page_size=size, total_size=total)
            for summary in page.runs:
                run = await runs.get(self.caller, summary.run_id)
                if updated_at(run) >= params.status_timestamp_after.ToDatetime(UTC):
                    task = await self._task(run) if params.include_artifacts else task_of(run)
                    listed.tasks.append(apply_history_length(task, params))
            return listed

    async def on_get_extended_agent_card(self, params: object, context: object) -> NoReturn:
        raise errors.UnsupportedOperationError("The agent's card is all that there is.")

    async def on_create_task_push_notification_config(self, params: object, context: object) -> NoReturn:
        raise errors.PushNotificationNotSupportedError("Push notifications are not supported. Use a webhook.")

    on_get_task_push_notification_config = on_create_task_push_notification_config
    on_list_task_push_notification_configs = on_create_task_push_notification_config
    on_delete_task_push_notification_config = on_create_task_push_notification_config

    async def _updates(
        self, follower: RunFollower, run: RunView, *, until_waiting: bool = True
    ) -> AsyncGenerator[_Update]:
        """Give the task as it stands, and then what happens to it."""
        since = updated_at(run)
        yield task_of(run.model_copy(update={"status": Status.RUNNING}) if run.ended_at else run)
        async with aclosing(follower.batches({"turn.delta"}, until_waiting=until_waiting)) as batches:
            async for _, news in batches:
                for update in progress(run, [each for each in news if each.at >= since]):
                    yield update
        assert follower.outcome
        run = follower.outcome
        place: dict[str, Any] = {"task_id": run.run_id, "context_id": context_of(run)}
        for artifact in await artifacts_of(run, self.services.files, self.caller, self.base_url):
            yield a2a.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **place)
        yield a2a.TaskStatusUpdateEvent(status=status_of(run), **place)

    async def _accept(self, params: a2a.SendMessageRequest) -> RunFollower:
        """A message starts a run. With a task's id it decides what that waits for, or else steers it."""
        validate_proto_required_fields(params)
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            await self.on_create_task_push_notification_config(params, None)
        message, runs = params.message, self.services.runs
        if any(part.HasField("url") for part in message.parts):
            raise BadRequest("Send a file as its bytes. Muster calls only addresses that its config names.")
        files = [part for part in message.parts if part.HasField("raw")]
        data = [MessageToDict(part.data) for part in message.parts if part.HasField("data")]
        texts = [*(part.text for part in message.parts), *(json.dumps(each, ensure_ascii=False) for each in data)]
        text = "\n\n".join(filter(None, texts))
        if not message.task_id:
            return RunFollower(runs, self.caller, await self._start(message, text, files))

        run = await self._run(message.task_id)
        if message.context_id not in ("", context_of(run)):
            raise BadRequest("This task is of another context. Leave contextId out.")
        if run.ended_at:
            raise errors.UnsupportedOperationError("This task has ended. Send the message with its contextId alone.")
        if files:
            raise BadRequest("A task that is under way takes no file. Send it with the next task.")
        if not run.pending:
            steering = validated(SteeringRequest, {"message": text}, BadRequest)
            await self.services.human_input.steer(self.caller, run.run_id, steering.message)
            return RunFollower(runs, self.caller, run.run_id)
        entry_id, decision = _decision(run.pending[0], text, data)
        await self.services.human_input.decide(self.caller, run.run_id, entry_id, decision)
        return RunFollower(runs, self.caller, run.run_id, [entry_id])

    async def _start(self, message: a2a.Message, text: str, parts: list[a2a.Part]) -> str:
        """The same message, sent again, gives the same task."""
        if len(parts) > MAX_FILES:
            raise BadRequest(f"A message has at most {MAX_FILES} files.")
        ids = []
        for part in parts:
            file = File(part.filename or f"file{suffix_for(part.media_type)}", part.raw)
            try:
                ids.append((await self.services.files.upload_once(self.caller.id, file)).id)
            except BadRequest as refusal:
                raise errors.ContentTypeNotSupportedError(str(refusal)) from None
        asked: dict[str, Any] = {
            "team": self.team.name,
            "message": text or (ids and "See the attached files.") or "",
            "files": ids,
        }
        asked["metadata"] = {CONTEXT_KEY: message.context_id} if message.context_id else {}
        request = validated(RunRequest, asked, BadRequest)
        key = hashlib.sha256(json.dumps([message.message_id, asked]).encode()).hexdigest()
        receipt = await self.services.runs.start(self.caller, request, key, conversation_name=message.context_id)
        return receipt.run_id

    async def _run(self, task_id: str) -> RunView:
        if not task_id:
            raise BadRequest("Give the task's id.")
        return await self.services.runs.get(self.caller, task_id)

    async def _task(self, run: RunView) -> a2a.Task:
        return task_of(run, await artifacts_of(run, self.services.files, self.caller, self.base_url))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except errors.A2AError:
            raise
        except Exception as raised:
            error = public_error(raised)
            clear_tracebacks(raised)
            if isinstance(error, Forbidden | TooMany | Unavailable):
                self.refusal = error
            if isinstance(error, NotFound) and error.phrase == "run not found":
                raise errors.TaskNotFoundError("You have no such task.") from None
            raise (errors.InvalidParamsError if error.status < 500 else errors.InternalError)(str(error)) from None


def _decision(first: Pending, text: str, data: list[Any]) -> tuple[str, PendingDecision]:
    """A data part is a decision as Muster takes it, on the entry with its `id`. Text answers the first entry."""
    meant: dict[str, Any] | None = next((each for each in data if isinstance(each, dict)), None)
    if meant and meant.keys() & {"decision", "answer", "result"}:
        return str(meant.pop("id", first.id)), validated(PendingDecision, meant, BadRequest)
    if data and first.kind in ("tool", "plan"):  # Any data must not pass for approved arguments.
        raise BadRequest('Send the text "yes" or "no", or the data {"decision": "approve"} or {"decision": "reject"}.')
    return first.id, parse_typed_decision(first, text)
