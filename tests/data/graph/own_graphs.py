"""Graphs as a user might write them, which know nothing of Muster."""

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


def _repeat(state):
    return {"messages": [{"role": "assistant", "content": " | ".join(each.content for each in state["messages"][1:])}]}


def _ask(state):
    return {"messages": [{"role": "assistant", "content": f"Booked for {interrupt('Which day?')}."}]}


def _rest(state):
    return {}


parrot = StateGraph(MessagesState).add_sequence([_rest, _repeat]).add_edge(START, "_rest").compile()
pauser = StateGraph(MessagesState).add_sequence([_repeat, _rest]).add_edge(START, "_repeat")
pauser = pauser.compile(interrupt_before=["_rest"])
booker = StateGraph(MessagesState).add_node(_ask).add_edge(START, "_ask").compile()
