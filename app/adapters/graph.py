"""The graph that a LangGraph server loads: one node, which answers as the embedded upstream does."""

import uuid
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import push_message
from langgraph.runtime import Runtime

from app.agents.factory import build_for_thread, builder_for, model_named
from app.errors import UpstreamError
from app.settings import load_settings, name_key
from app.upstream.embedded import answer
from app.upstream.langgraph.context import FAILURE, STOPPED_ON, GraphContext
from app.upstream.protocol import TurnInput
from muster.agents.kinds import AgentConfig
from muster.run.context import RunContext
from muster.run.events import Event, MessageAdded, TextChunk
from muster.run.journal import MemoryJournal
from muster.run.turn import Turn, TurnSpec
from muster.teams.messages import ThreadMessage, as_streamed

_CALL_EXTRAS = "tool_call_extras"
"""What a provider wants back with each of its tool calls. LangChain's tool calls have no room for it."""

_settings = load_settings()
_builder = builder_for(_settings)


def _push(event: Event) -> None:
    if isinstance(event, TextChunk | MessageAdded):
        message = as_streamed(event)
        if message["type"] == "tool":
            push_message(ToolMessage(**message), state_key=None)
        else:
            # It reads the calls from their chunks.
            push_message(AIMessageChunk(**message | {"tool_calls": [], "invalid_tool_calls": []}), state_key=None)


async def _answer(state: MessagesState, runtime: Runtime[GraphContext]) -> dict[str, list[AnyMessage]]:
    context, thread = runtime.context or GraphContext(), list(map(_from_state, state["messages"]))
    turn = Turn(
        RunContext(str(uuid.uuid4()), MemoryJournal(_push), cache=False, replaces_text=False),
        TurnSpec(context.name, ""),
    )
    turn.begin()
    given = TurnInput(
        turn.id, "", context.name, [], None, frozenset(map(name_key, context.stop_skills)), context.leading
    )
    config = AgentConfig(kind="model", **context.model_dump())
    try:
        agent = build_for_thread(_settings, _builder, config, None, leads=context.leading)
        outcome = await answer(_settings, agent, thread[:-1], thread[-1:], given, turn)
    except UpstreamError as error:
        runtime.stream_writer({FAILURE: str(error)})
        raise
    written = list(map(_for_state, outcome.messages))
    for message in written:
        message.response_metadata["model_name"] = model_named(_settings, context.model).name
    if outcome.stopped_on:
        written[-1].response_metadata[STOPPED_ON] = outcome.stopped_on
    return {"messages": written}


def _for_state(message: ThreadMessage) -> AnyMessage:
    if message["type"] == "tool":
        return ToolMessage(**message)
    calls = [*message["tool_calls"], *message.get("invalid_tool_calls", ())]
    if extras := {call["id"]: call.pop("extra_content") for call in calls if "extra_content" in call}:
        message["additional_kwargs"][_CALL_EXTRAS] = extras
    return AIMessage(**message)


def _from_state(stored: AnyMessage) -> ThreadMessage:
    message = stored.model_dump()
    extras: dict[str, Any] = message["additional_kwargs"].get(_CALL_EXTRAS, {})
    for call in (*message.get("tool_calls", ()), *message.get("invalid_tool_calls", ())):
        call["extra_content"] = extras.get(call["id"])
    return message


graph = StateGraph(MessagesState, GraphContext).add_node("model", _answer).add_edge(START, "model").compile()
