"""Typed Python functions as tools, and tool servers in the library."""

import asyncio
import threading
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from muster import Agent, AgentCoordinator, build_coordinator
from muster.runtime.events import ToolFinished
from tests.support import clock
from tests.support.bare_tool_server import BARE_SHOP
from tests.support.scripted_model import answers_with, calls, replies, says
from tests.support.teams import on_model
from tests.support.tools import results_in, uses


class Loaf(BaseModel):
    kind: Literal["rye", "wheat"]


def order(loaf: Loaf, day: date, count: Annotated[int, Field(gt=0, description="How many.")] = 1) -> dict:
    """Orders bread."""
    return {"ordered": f"{count} {loaf.kind}", "day": day, "weekday": day.weekday()}


async def broken() -> str:
    raise LookupError("No oven. Key: sk-canary")


def clerk(model, *tools, **options):
    served = {"provider": "openai", "base_url": model.url, "api_key": "k", "retries": 0}
    return Agent("clerk", system_prompt="I am clerk.", tools=tools, **served, **options)


async def streamed(agent):
    coordinator = AgentCoordinator()
    coordinator.register_agent(agent)
    return [event async for event in coordinator.astream("Go.", "broadcast")]


async def test_a_function_is_described_by_its_signature_and_gets_typed_arguments(model):
    function = {"name": "order", "arguments": '{"loaf": {"kind": "rye"}, "day": "2026-01-05"}'}
    message = {"content": None, "tool_calls": [{"id": "a", "function": function}]}
    model.script(
        clerk=[answers_with({"choices": [{"message": message, "finish_reason": "tool_calls"}]}), replies("Yes")]
    )
    assert await asyncio.to_thread(clerk(model, order).handle, "Order one") == "Yes"
    [tool] = (each["function"] for each in model.calls[0].body["tools"])
    assert (tool["name"], tool["description"], tool["parameters"]["required"]) == (
        "order",
        "Orders bread.",
        ["loaf", "day"],
    )
    assert tool["parameters"]["properties"]["count"]["description"] == "How many."
    assert results_in(model.calls[1]) == ['{"ordered":"1 rye","day":"2026-01-05","weekday":0}']


async def test_wrong_arguments_and_errors_go_back_to_the_model_and_into_the_events(model):
    model.script(clerk=[uses(order={"loaf": {"kind": "oat"}, "colour": 1}, broken={}), says("No")])
    events = await streamed(clerk(model, order, broken))
    wrong, failed = results_in(model.calls[1])
    assert all(words in wrong for words in ("Error: The arguments are wrong", "loaf.kind", "day", "colour"))
    assert failed == "Error: No oven. Key: ***"
    assert sorted((each.type, each.tool) for each in events if each.type.startswith("tool")) == [
        (f"tool.{word}", tool) for word in ("finished", "started") for tool in ("broken", "order")
    ]


async def test_plain_functions_run_in_threads_and_are_given_up_at_the_timeout(model):
    both, never = threading.Barrier(2), threading.Event()

    def meet(stay: bool) -> str:
        both.wait(60)
        return never.wait(60) if stay else "Met \ud800"

    model.script(clerk=[calls("meet", {"stay": True}, {"stay": False}), says("Done")])
    coordinator = AgentCoordinator()
    coordinator.register_agent(clerk(model, meet, tool_limits={"tool_seconds": clock.LIMIT}))
    async for event in coordinator.astream("Go.", "broadcast", timeout=600):
        if isinstance(event, ToolFinished) and not event.failed:
            clock.advance(clock.LIMIT)
    never.set()
    late, met = results_in(model.calls[1])
    assert ("no result within 20 s" in late, met) == (True, "Met ?")


def by_position(a: int, /) -> None: ...


def of_a_lock(lock: threading.Event) -> None: ...


@pytest.mark.parametrize("tools", [["shop"], [by_position], [of_a_lock], [order, order]])
def test_what_cannot_be_a_tool_is_refused_at_once(tools):
    with pytest.raises(ValueError, match="tool"):
        Agent("clerk", provider="openai", tools=tools)


async def test_a_coordinator_from_a_config_has_its_servers_on_any_loop(model):
    config = {"tool_servers": [BARE_SHOP], "agents": on_model(model, "clerk", tools=["shop.stock", order])}
    coordinator = build_coordinator(config)

    async def ask():
        return [event async for event in coordinator.astream("Go.", "broadcast")]

    for _ in range(2):
        model.script(clerk=[uses(shop__stock={"item": "a"}), says("Seven")])
        await asyncio.to_thread(asyncio.run, ask())
        assert results_in(model.calls[-1]) == ["7 a in stock"]
