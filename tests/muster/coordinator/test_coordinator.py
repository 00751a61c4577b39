import asyncio
import signal
import sys
from contextlib import aclosing
from unittest.mock import ANY

import pytest

from muster import Agent, AgentCoordinator, AgentFactory, BudgetExceeded, BudgetManager, build_coordinator
from muster.runtime import RunLimits
from tests.support import clock
from tests.support.processes import run, started
from tests.support.scripted_model import HANG_UP, USAGE, Reply, chunk, replies, says, stalls, times_out
from tests.support.teams import Scripted, echoes, never, on_model, team_of


def test_registering():
    coordinator = team_of(a="1", b="2")
    coordinator.register_agent(again := Agent("a", str))
    coordinator.agents.clear()
    assert (coordinator.agent_names, coordinator.get_agent("a"), len(coordinator)) == (["a", "b"], again, 2)
    with pytest.raises(ValueError, match="already registered"):
        coordinator.register_agent(again, replace=False)
    for name in ("a", "b", "ghost"):
        coordinator.unregister_agent(name)
    assert coordinator.get_agent("a") is None
    with pytest.raises(RuntimeError, match="no agents"):
        coordinator.run("x")


def test_a_run_keeps_the_team_that_it_began_with():
    coordinator = team_of(a=lambda _: coordinator.unregister_agent("b") or (team_of(coordinator, c="C") and "A"), b="B")
    assert coordinator.run("x", "sequential")["final"] == "B"
    assert coordinator.agent_names == ["a", "c"]


async def test_the_result(model):
    model.script(a=replies("A"))
    result = await build_coordinator({"agents": on_model(model, "a") + echoes("b")}).arun("x", "broadcast")
    usage = {"total": USAGE, "agents": {"a": USAGE}, "cache_hits": 0}
    meta = {"status": "ok", "elapsed_seconds": ANY, "agents": ["a", "b"], "strategy": "broadcast", "run_id": ANY}
    expected = {"strategy": "broadcast", "prompt": "x", "rounds": ANY, "final": "A\n\nb echo: x"}
    assert result == expected | {"meta": meta | {"usage": usage}}
    assert model.calls[0].body == {"model": "gpt-4o-mini", "messages": [ANY, {"role": "user", "content": "x"}]}


async def test_an_answer_at_the_length_limit_comes_with_a_warning(model):
    model.script(a=replies("Half", finish="length"))
    result = await build_coordinator({"agents": on_model(model, "a")}).arun("x")
    assert (result["final"], "length limit" in result["meta"]["warnings"][0]) == ("Half", True)


def test_a_bare_broadcast_touches_neither_memory_traces_nor_budget():
    coordinator = team_of(AgentCoordinator(timeout=0.05, budget={"max_calls": 0}), a=Scripted("A"), b=never)
    assert coordinator.broadcast({"any": "value"}) == {"a": "A", "b": {"error": "timeout"}}
    assert (len(coordinator.memory), len(coordinator.runs)) == (0, 0)
    assert coordinator.get_agent("a").handler.messages == [{"any": "value"}]


def test_a_cooperative_task_is_the_rounds_of_a_broadcast():
    rounds = team_of(a=lambda message: f"{message}!").run_cooperative_task("x")
    assert [record["responses"]["a"] for record in rounds] == ["x!", "x!!", "x!!!"]


def test_an_agents_own_timeout_error_is_no_timeout_of_ours():
    assert team_of(a=TimeoutError("Its own"), b=KeyError()).broadcast("x") == {
        "a": {"error": "Its own"},
        "b": {"error": "KeyError"},
    }


async def test_blocking_calls_work_under_a_loop_and_inside_a_handler():
    inner = team_of(a="Inner")
    assert team_of(a=lambda message: inner.run(message)["final"]).run("x")["final"] == "Inner"


def test_a_long_prompt_has_room_for_its_echoes_and_a_short_one_has_not():
    coordinator = team_of(AgentCoordinator(limits=RunLimits(run_chars=100)), a=str, b=str)
    assert coordinator.run("x" * 50, "debate")["meta"]["status"] == "ok"
    with pytest.raises(BudgetExceeded, match="run_chars"):
        coordinator.run("x", "broadcast", rounds=7)


async def test_a_stream_tells_each_turn_as_it_goes_and_ends_in_the_result(model):
    heard = asyncio.Event()
    model.script(a=says("Hello", after=heard))
    coordinator = team_of(build_coordinator({"agents": on_model(model, "a")}), b=OSError("boom"))
    events = []
    async for event in coordinator.astream("x", "sequential"):
        events.append(event)
        if event.type == "turn.delta":
            heard.set()
    kinds = "run.started turn.started turn.delta turn.delta turn.finished turn.started turn.failed run.finished"
    assert [event.type for event in events] == kinds.split()
    assert [(event.turn_id, event.agent) for event in events[1:-1]] == [(1, "a")] * 4 + [(2, "b")] * 2
    assert (events[2].text + events[3].text, events[4].response, events[6].error) == ("Hello", "Hello", "boom")
    assert events[-1].result["meta"].items() >= {"run_id": events[0].run_id, "status": "failed"}.items()


async def test_a_stream_never_has_the_half_answer_of_a_backend_that_failed(model):
    model.script(a=Reply([chunk(content="Half"), HANG_UP]), b=says("Whole"))
    chain = {"name": "chain", "kind": "fallback", "backends": on_model(model, "a", "b")}
    events = [event async for event in build_coordinator({"agents": [chain]}).astream("x")]
    assert "".join(event.text for event in events if event.type == "turn.delta") == "Whole"


async def test_a_stream_raises_what_the_run_raises():
    with pytest.raises(BudgetExceeded):
        await anext(e async for e in team_of(a="A").astream("x", budget={"max_calls": 0}) if e.type != "run.started")


async def test_closing_a_stream_ends_the_model_call_and_the_trace(model):
    model.script(a=stalls())
    coordinator = build_coordinator({"agents": on_model(model, "a")})
    async with aclosing(coordinator.astream("x")) as events:
        await anext(events)
        call = await model.called("a")
        assert coordinator.runs.recent()[0]["status"] == "running"
    await asyncio.wait_for(call.abandoned.wait(), 30)
    assert coordinator.runs.recent()[0].items() >= {"status": "error", "span_errors": 1}.items()


async def test_ctrl_c_ends_a_blocking_runs_calls_and_a_stuck_handler_does_not_hold_the_exit(model):
    model.script(a=stalls())
    program = f"""
import muster, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
coordinator = muster.build_coordinator({{"agents": {on_model(model, "a")!r}}})
coordinator.register_agent(muster.Agent("stuck", lambda _: threading.Event().wait()))
try:
    coordinator.run("x", "broadcast", timeout=600)
except KeyboardInterrupt:
    input()
"""
    async with started(sys.executable, "-c", program, stdin=asyncio.subprocess.PIPE) as process:
        call = await model.called("a")
        process.send_signal(signal.SIGINT)
        await call.abandoned.wait()
        await process.communicate(b"\n")
        assert process.returncode == 0


async def test_blocking_calls_work_in_a_forked_child():
    program = """
import muster, os, sys
agent = muster.Agent("a", str.upper)
agent.handle("parent")
if os.fork():
    sys.exit(os.wait()[1])
print(agent.handle("child"))
"""
    done = await run(sys.executable, "-W", "ignore", "-c", program)
    assert (done.code, done.stdout, done.stderr) == (0, "CHILD\n", "")


def test_nothing_that_a_handler_raises_stops_the_run():
    async def cancelled(_message):
        raise asyncio.CancelledError

    async def blocks(message):
        return Agent("inner", str.upper).handle(message)

    replies = team_of(exits=sys.exit, cancelled=cancelled, blocks=blocks).run("x", "broadcast")["rounds"][0][
        "responses"
    ]
    assert replies == {"exits": {"error": ANY}, "cancelled": {"error": "CancelledError"}, "blocks": "X"}


async def test_a_pricer_that_raises_takes_the_other_calls_with_it():
    before = asyncio.all_tasks()
    with pytest.raises(ZeroDivisionError):
        await team_of(a=never, b="B").arun("x", "broadcast", budget=BudgetManager(pricer=lambda _: 1 / 0))
    assert asyncio.all_tasks() == before


async def test_an_agent_that_a_handler_calls_follows_the_runs_cache_and_timeout(model):
    [inner] = AgentFactory.from_configs(on_model(model, "a"))
    coordinator = team_of(outer=lambda message: inner.handle(message))
    model.script(a=[replies("Once"), times_out()])
    usages = [(await coordinator.arun("x", cache=True))["meta"]["usage"] for _ in range(2)]
    assert [(usage["total"]["total_tokens"], usage["cache_hits"]) for usage in usages] == [(15, 0), (0, 1)]
    assert (await coordinator.arun("x", timeout=clock.LIMIT))["meta"]["status"] == "failed"
    await asyncio.wait_for(model.calls[1].abandoned.wait(), 30)


def test_a_debate_that_outgrows_the_memory_says_so():
    meta = team_of(a="a" * 60_000, b="b" * 60_000).run("x", "debate")["meta"]
    assert (meta["status"], ["outgrew" in warning for warning in meta["warnings"]]) == ("ok", [True])
