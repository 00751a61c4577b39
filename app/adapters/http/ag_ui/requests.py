"""Reads what an AG-UI client sends: a new question, or the answers to what its run waits for."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from ag_ui import core as ui

from app.adapters.http.ag_ui.events import EventStream
from app.adapters.http.chat.request import ChatRequest
from app.adapters.http.following import CancelOnDisconnectStream, RunFollower
from app.auth.caller import Caller
from app.errors import BadRequest, NotFound
from app.run_options import NamedTeam
from app.runs.decisions import NotWaiting, check_fits
from app.runs.requests import PendingDecision
from app.services import Services
from muster.run.events import Said
from muster.run.views import Pending, RunView
from muster.validation import validated

_CONTEXT = "What the user's application says of itself:"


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
