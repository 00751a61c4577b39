"""Graphs as a user might write them, which know nothing of Muster."""

import asyncio

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


def _repeat(state):
    return {"messages": [{"role": "assistant", "content": " | ".join(each.content for each in state["messages"][1:])}]}


def _ask(state):
    return {"messages": [{"role": "assistant", "content": f"Booked for {interrupt('Which day?')}."}]}


def _rest(state):
    return {}


def _spend(state):
    return {"messages": [AIMessage("Hm", usage_metadata={"input_tokens": 10, "output_tokens": 5, "total_tokens": 15})]}


async def _stall(state):
    await asyncio.Event().wait()


spender = StateGraph(MessagesState).add_sequence([_spend, _stall]).add_edge(START, "_spend").compile()
parrot = StateGraph(MessagesState).add_sequence([_rest, _repeat]).add_edge(START, "_rest").compile()
pauser = StateGraph(MessagesState).add_sequence([_repeat, _rest]).add_edge(START, "_repeat")
pauser = pauser.compile(interrupt_before=["_rest"])
booker = StateGraph(MessagesState).add_node(_ask).add_edge(START, "_ask").compile()
