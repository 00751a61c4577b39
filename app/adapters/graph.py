"""The graph that a LangGraph server loads: one node, which answers as the embedded upstream does."""

import uuid
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import push_message
from langgraph.runtime import Runtime

from app.building import builder_for
from app.errors import UpstreamError
from app.settings import load_settings, name_key
from app.teams.dispatch import DISPATCH_TOOL
from app.upstream.embedded.engine import Engine
from app.upstream.embedded.narrator import Narrator
from app.upstream.langgraph.context import FAILURE, STOPPED_ON, Context
from app.upstream.messages import ThreadMessage
from app.upstream.protocol import Leading, TurnInput
from app.upstream.references import ORCHESTRATION
from muster.agents.kinds import AgentConfig

_CALL_EXTRAS = "tool_call_extras"
"""What a provider wants back with each of its tool calls. LangChain's tool calls have no room for it."""

_settings = load_settings()
_engine = Engine(_settings, builder_for(_settings))
_leading = Leading(_settings.skills[ORCHESTRATION], DISPATCH_TOOL)


class _Pusher(Narrator):
    def tell(self, message: ThreadMessage) -> None:
        if message["type"] == "tool":
            push_message(ToolMessage(**message), state_key=None)
        else:
            # It reads the calls from their chunks.
            push_message(AIMessageChunk(**message | {"tool_calls": [], "invalid_tool_calls": []}), state_key=None)


async def _answer(state: MessagesState, runtime: Runtime[Context]) -> dict[str, list[AnyMessage]]:
    context, thread = runtime.context or Context(), list(map(_from_state, state["messages"]))
    narrator = _Pusher(turn_id := str(uuid.uuid4()))
    stop_skills, leading = frozenset(map(name_key, context.stop_skills)), _leading if context.leading else None
    turn = TurnInput(turn_id, "", context.name, thread[-1:], stop_skills=stop_skills, leading=leading)
    agent = AgentConfig(kind="model", **context.model_dump())
    try:
        answer = await _engine.answer(agent, thread[:-1], turn, narrator)
    except UpstreamError as error:
        runtime.stream_writer({FAILURE: str(error)})
        raise
    written = list(map(_for_state, narrator.messages))
    for message in written:
        message.response_metadata["model_name"] = _engine.model(context.model).name
    if answer.stopped_on:
        written[-1].response_metadata[STOPPED_ON] = answer.stopped_on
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


graph = StateGraph(MessagesState, Context).add_node("model", _answer).add_edge(START, "model").compile()
