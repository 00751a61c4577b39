"""Reads what an AG-UI client sends, and streams the run's events back as AG-UI's.

The leader speaks as the agent itself, and every other turn is a subagent.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from ag_ui import core as ui

from app.adapters.http.chat.schemas import ChatRequest
from app.adapters.http.streaming import (
    HEARTBEAT,
    PLAN_OPENINGS,
    CancelOnDisconnectStream,
    RunFailed,
    RunFollower,
    pending_as_question,
)
from app.auth.caller import Caller
from app.bodies import NamedTeam
from app.errors import BadRequest, GatewayError, NotFound, public_error
from app.runs.decisions import NotWaiting, check_fits
from app.runs.requests import PendingDecision
from app.services import Services
from muster.messages import ASK_USER
from muster.run import events
from muster.run.events import Said
from muster.run.views import Pending, RunView, Status
from muster.validation import as_json, validated

_Events = Iterator[ui.BaseEvent]
_REASONS = {"tool": "tool_call", "question": "input_required", "plan": "confirmation"}

_CONTEXT = "What the user's application says of itself:"


@dataclass(slots=True)
class _Call:
    id: str
    tool: str
    arguments: object
    has_result: bool = False


@dataclass(slots=True)
class _Turn:
    """What the client has been shown of a turn. An attempt that repeats it shows only what is new."""

    start: events.TurnStarted
    text: str = ""
    """Of the present attempt."""
    shown: str = ""
    calls: list[_Call] = field(default_factory=list)
    numbers: dict[int, _Call] = field(default_factory=dict)
    """The calls of the present attempt."""
    message_id: str | None = None
    """Of its message that is open."""
    is_open: bool = False
    """As a subagent."""

    @property
    def owner(self) -> dict[str, Any]:
        return {"subagent_run_id": None if self.start.leads else self.start.turn_id}


class EventStream:
    def __init__(self, follower: RunFollower, given: ui.RunAgentInput) -> None:
        self._follower = follower
        self._ids = {"thread_id": given.thread_id, "run_id": given.run_id}
        self._turns: dict[str, _Turn] = {}
        self._unshown_tools = {ASK_USER}
        """Their calls are shown as what the run waits for."""
        self._is_typed = False

    async def frames(self) -> AsyncGenerator[bytes]:
        started = ui.RunStartedEvent(**self._ids, metadata={"muster": {"run_id": self._follower.run_id}})
        yield _encoded([started])
        try:
            async with aclosing(self._follower.batches()) as batches:
                async for past, news in batches:
                    if past:
                        _encoded(each for event in past for each in self._translate(event))
                        _encoded(self._close_all(()))
                    yield _encoded(each for event in news for each in self._translate(event)) or HEARTBEAT
            assert self._follower.outcome
            yield _encoded(self._end(self._follower.outcome))
        except Exception as raised:
            yield _encoded([_error(public_error(raised))])

    def _translate(self, event: events.LogEvent) -> _Events:
        match event:
            case events.RunStarted():
                self._unshown_tools |= {tool.name for tool in event.client_tools}
                self._is_typed = event.output_schema is not None
            case events.TurnStarted():
                turn = self._turns.setdefault(event.turn_id, _Turn(event))
                turn.start, turn.text, turn.numbers = event, "", {}
                yield from self._open(turn)
            case events.TurnDelta():
                turn = self._turns[event.turn_id]
                turn.text += event.text
                # A leader's plan in text, or a typed answer that may yet be refused, is nothing to show.
                if not (turn.start.leads and (self._is_typed or turn.text.lstrip().startswith(PLAN_OPENINGS))):
                    yield from self._write(turn)
            case events.ToolStarted() if event.tool not in self._unshown_tools:
                yield from self._start_call(self._turns[event.turn_id], event)
            case events.ToolFinished() if event.tool not in self._unshown_tools:
                turn = self._turns[event.turn_id]
                if not (call := turn.numbers[event.call]).has_result:
                    call.has_result = True
                    ids = {"message_id": f"{call.id}-result", "tool_call_id": call.id}
                    yield ui.ToolCallResultEvent(**ids, content=event.result, role="tool", **turn.owner)
            case events.InputRequested(tool=str(tool)):
                call = _Call(event.id, tool, event.arguments)
                yield from self._show(self._turns[event.turn_id], call, as_json(event.arguments).decode())
            case events.InputReceived():
                for call in (each for each in self._turns[event.turn_id].calls if each.id == event.id):
                    call.arguments = event.arguments
            case events.TurnFinished() | events.TurnFailed():
                yield from self._finish(self._turns[event.turn_id], event)

    def _open(self, turn: _Turn) -> _Events:
        start = turn.start
        if not (start.leads or turn.is_open):
            if parent := self._turns.get(start.parent or ""):
                yield from self._open(parent)
            turn.is_open = True
            yield ui.SubagentStartedEvent(
                **turn.owner, name=start.agent, description=start.message, parent_subagent_run_id=start.parent
            )

    def _write(self, turn: _Turn) -> _Events:
        if turn.shown.startswith(turn.text) or not turn.text.strip():
            return
        if not turn.text.startswith(turn.shown):  # A new attempt says something else.
            yield from self._end_message(turn)
            turn.shown = ""
        if not turn.message_id:
            yield from self._open(turn)
            turn.message_id = f"{turn.start.turn_id}-{turn.start.attempt}-{len(turn.shown)}"
            yield ui.TextMessageStartEvent(message_id=turn.message_id, role="assistant", **turn.owner)
        new, turn.shown = turn.text[len(turn.shown) :], turn.text
        yield ui.TextMessageContentEvent(message_id=turn.message_id, delta=new, **turn.owner)

    def _end_message(self, turn: _Turn) -> _Events:
        if message_id := turn.message_id:
            turn.message_id = None
            yield ui.TextMessageEndEvent(message_id=message_id, **turn.owner)

    def _start_call(self, turn: _Turn, event: events.ToolStarted) -> _Events:
        """It may have been shown already: in an earlier attempt, or when it was put up for approval."""
        arguments = _read(event.arguments)
        earlier = [each for each in turn.calls if each.tool == event.tool and each not in turn.numbers.values()]
        equal = [each for each in earlier if each.arguments == arguments]
        # An event has only the start of long arguments, and has them as the model wrote them.
        unanswered = [each for each in earlier if not each.has_result] if turn.start.attempt > 1 else []
        if known := equal or unanswered:
            turn.numbers[event.call] = known[0]
            yield from self._open(turn)
        else:
            call = turn.numbers[event.call] = _Call(
                f"{event.turn_id}-call-{len(turn.calls) + 1}", event.tool, arguments
            )
            yield from self._show(turn, call, event.arguments if arguments is not None else json.dumps(event.arguments))

    def _show(self, turn: _Turn, call: _Call, arguments: str) -> _Events:
        turn.calls.append(call)
        yield from self._open(turn)
        yield from self._end_message(turn)
        yield ui.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.tool, **turn.owner)
        yield ui.ToolCallArgsEvent(tool_call_id=call.id, delta=arguments, **turn.owner)
        yield ui.ToolCallEndEvent(tool_call_id=call.id, **turn.owner)

    def _finish(self, turn: _Turn, end: events.TurnEnd) -> _Events:
        yield from self._open(turn)
        yield from self._end_message(turn)
        if turn.is_open:
            turn.is_open = False
            if isinstance(end, events.TurnFailed):
                yield ui.SubagentErrorEvent(**turn.owner, message=end.detail, code=end.error)
            else:
                yield ui.SubagentFinishedEvent(**turn.owner, result=end.text)

    def _close_all(self, pending: Iterable[Pending]) -> _Events:
        for turn in reversed(self._turns.values()):
            yield from self._end_message(turn)
            if turn.is_open:
                turn.is_open = False
                ids = [each.id for each in pending if each.turn_id == turn.start.turn_id and each.kind in _REASONS]
                outcome = ui.SubagentFinishedSuspendedOutcome(interrupt_ids=ids or None)
                yield ui.SubagentFinishedEvent(**turn.owner, outcome=outcome)

    def _end(self, run: RunView) -> _Events:
        yield from self._close_all(run.pending)
        total = run.usage.total
        counts = {"input_tokens": total.prompt_tokens, "output_tokens": total.completion_tokens}
        usage = [ui.TokenUsage(**counts, total_tokens=total.total_tokens)] if run.ended_at else None
        told: dict[str, Any] = self._ids | {"usage": usage}
        told["metadata"] = {
            "muster": run.model_dump(mode="json", include={"run_id", "stop_reason", "warnings", "artifacts"})
        }
        if run.status is Status.FAILED:
            yield _error(RunFailed(run), usage)
        elif run.status is Status.CANCELLED:
            yield ui.RunFinishedEvent(**told, outcome=ui.RunFinishedCancelledOutcome())
        elif run.final is not None:
            yield from self._answer(run.run_id, run.final)
            yield ui.RunFinishedEvent(**told, result=run.final if run.output is None else run.output)
        elif interrupts := [self._interrupt(entry) for entry in run.pending if entry.kind in _REASONS]:
            yield ui.RunFinishedEvent(**told, outcome=ui.RunFinishedInterruptOutcome(interrupts=interrupts))
        elif run.pending:
            calls = [entry.id for entry in run.pending]
            yield ui.RunFinishedEvent(**told, outcome=ui.RunFinishedSuccessOutcome(pending_tool_call_ids=calls))
        else:
            yield _error(GatewayError(f"Somebody else has decided for run {run.run_id}, which goes on."))

    def _answer(self, run_id: str, final: str) -> _Events:
        """The answer gets a message of its own, unless the leader's last one ends in it."""
        led = [turn.shown for turn in self._turns.values() if turn.start.leads]
        if not (led and led[-1].rstrip().endswith(final.strip())):
            yield ui.TextMessageStartEvent(message_id=f"{run_id}-answer", role="assistant")
            yield ui.TextMessageContentEvent(message_id=f"{run_id}-answer", delta=final)
            yield ui.TextMessageEndEvent(message_id=f"{run_id}-answer")

    def _interrupt(self, entry: Pending) -> ui.Interrupt:
        properties: dict[str, Any] = {"approved": {"type": "boolean"}, "feedback": {"type": "string"}}
        if entry.kind == "question":
            properties = {"answer": {"type": "string", "examples": entry.options}}
        else:
            properties |= (
                {"editedArgs": entry.parameters} if entry.kind == "tool" else {"dispatches": {"type": "array"}}
            )
        return ui.Interrupt(
            id=entry.id,
            reason=_REASONS[entry.kind],
            message=pending_as_question(entry),
            tool_call_id=entry.id if entry.kind == "tool" else None,
            response_schema={"type": "object", "properties": properties, "required": list(properties)[:1]},
            metadata={"muster": entry.model_dump(mode="json")},
            **self._turns[entry.turn_id].owner,
        )


def _read(arguments: str) -> object:
    try:
        return json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return None


def _error(error: GatewayError, usage: list[ui.TokenUsage] | None = None) -> ui.RunErrorEvent:
    return ui.RunErrorEvent(message=str(error), code=error.phrase, usage=usage)


def _encoded(batch: Iterable[ui.BaseEvent]) -> bytes:
    return "".join(f"data: {event.model_dump_json(by_alias=True)}\n\n" for event in batch).encode()


async def respond(
    services: Services, caller: Caller, team: NamedTeam, body: dict[str, Any]
) -> CancelOnDisconnectStream:
    given = await asyncio.to_thread(validated, ui.RunAgentInput, body, BadRequest)
    _, latest = await services.runs.conversation(caller, given.thread_id)
    results = list(takewhile(lambda each: isinstance(each, ui.ToolMessage), reversed(given.messages)))
    if given.resume or results:
        if not latest:
            raise NotFound("This thread has no run to go on with. Send a message.", phrase="run not found")
        run = await services.runs.get(caller, latest.run_id)
        follower = RunFollower(services.runs, caller, run.run_id, await _decide(services, caller, run, given, results))
    else:
        follower = RunFollower(services.runs, caller, await _start(services, caller, team, given, is_first=not latest))
    return CancelOnDisconnectStream(follower, EventStream(follower, given).frames())


async def _start(
    services: Services, caller: Caller, team: NamedTeam, given: ui.RunAgentInput, *, is_first: bool
) -> str:
    """The client sends the whole conversation each time. After the first run, the team's threads have it."""
    said = [each for each in given.messages if each.role in ("system", "developer", "user", "assistant")]
    said = [each for each in said if not each.subagent_run_id]
    messages = [{"role": each.role, "content": _parts(each.content)} for each in (said if is_first else said[-1:])]
    chat = validated(ChatRequest, {"model": team.name, "messages": messages}, BadRequest)
    tools = [each.model_dump(exclude_none=True) for each in given.tools or ()]
    asked = chat.run_request(client_tools=tools)
    if given.context:
        lines = (f"- {each.description}: {each.value}" for each in given.context)
        asked.history.append(Said(role="user", content="\n".join([_CONTEXT, *lines])))
    asked.files, left_out = await chat.stored_files(services.files, caller.id)
    asked.warnings.extend(left_out)
    return (await services.runs.start(caller, asked, conversation_name=given.thread_id)).run_id


def _parts(content: Any) -> list[dict[str, Any]]:
    """Return a message's content as the parts of a chat."""
    parts: list[dict[str, Any]] = []
    for part in content if isinstance(content, list) else [ui.TextPart(text=content or "")]:
        if isinstance(part, ui.TextPart):
            parts.append({"type": "text", "text": part.text})
        elif isinstance(part.source, ui.FileSource):
            parts.append({"type": "file", "file": {"file_id": part.source.value}})
        else:
            source, about = part.source, part.metadata if isinstance(part.metadata, dict) else {}
            head = f"data:{source.mime_type};base64," if isinstance(source, ui.DataSource) else ""
            file = {"file_data": head + source.value, "filename": about.get("filename")}
            parts.append({"type": "file" if part.type in ("image", "document") else part.type, "file": file})
    return parts


async def _decide(
    services: Services, caller: Caller, run: RunView, given: ui.RunAgentInput, results: Sequence[Any]
) -> set[str]:
    """Return the ids of the entries that the request answers. One that somebody has decided already stays so."""
    known = {entry.id: entry for entry in (*run.decisions, *run.pending)}
    meant = {each.tool_call_id: _result(each) for each in results if each.tool_call_id in known}
    meant = {key: value for key, value in meant.items() if known[key].kind == "client_tool"}
    for answer in given.resume or ():
        if entry := known.get(answer.interrupt_id):
            meant[entry.id] = _meaning(entry, answer)
        elif not run.ended_at:
            raise NotFound(
                f"This thread's run has no interrupt {answer.interrupt_id[:100]!r}.", phrase="entry not found"
            )
    if not (meant or run.ended_at):
        raise BadRequest("These tool results answer no call of this thread's run. Send a message of the user's last.")

    decisions = {
        each.id: validated(PendingDecision, meant[each.id], BadRequest) for each in run.pending if each.id in meant
    }
    for entry_id, decision in decisions.items():
        check_fits(known[entry_id], decision)
    for entry_id, decision in decisions.items():
        with suppress(NotWaiting):
            await services.human_input.decide(caller, run.run_id, entry_id, decision)
    return set(meant) or {run.run_id}


def _result(message: ui.ToolMessage) -> dict[str, Any]:
    if message.error:
        return {"decision": "reject", "feedback": message.error}
    return {"result": "".join(part.get("text", "") for part in _parts(message.content))}


def _meaning(entry: Pending, answer: ui.ResumeEntry) -> dict[str, Any]:
    """A payload is what the interrupt's schema asks for, its one value alone, or a decision as Muster takes it."""
    payload = answer.payload
    if answer.status == "cancelled":
        return {"decision": "reject"}
    if entry.kind == "client_tool":
        return {"result": payload}
    if not isinstance(payload, dict):
        payload = {"answer" if entry.kind == "question" else "approved": payload}
    meant = {"arguments" if name == "editedArgs" else name: value for name, value in payload.items()}
    if "approved" in meant or not meant.keys() & {"decision", "answer"}:
        if not isinstance(approved := meant.pop("approved", None), bool):
            raise BadRequest(f"The payload for {entry.id} must meet that interrupt's responseSchema.")
        meant["decision"] = "approve" if approved else "reject"
    return meant
