"""A run as an A2A task, and its events as that task's updates."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from a2a import types as a2a
from a2a.types import TaskState
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Value

from app.adapters.http.following import RunFailed, pending_as_question
from app.auth.caller import Caller
from app.errors import NotFound
from app.files import FileService
from muster.context import truncate
from muster.run import events
from muster.run.views import RunView, Status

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
