import asyncio
from unittest.mock import ANY

import pytest

from muster import AgentCoordinator, BudgetExceeded, DeepseekAdapter, RunHistory, SessionManager, StrategyError
from tests.support.teams import Scripted, echoes, never, python, team_of

RUN = {"type": "run", "prompt": "Hello"}


def test_agents_and_status():
    adapter = DeepseekAdapter(coordinator := AgentCoordinator())
    handle = adapter.handle_harness_event
    assert (adapter.coordinator, adapter.registry, adapter.history) == (coordinator, None, None)
    assert handle({"type": "status"}) == {"status": "ok", "agents": [], "strategy": None, "runs": 0}
    assert handle({"type": "register", "agents": [*echoes("a", "b"), {"name": "a", "handler": len}]}) == {
        "registered": ["a", "b"]
    }
    assert handle(RUN | dict.fromkeys(["strategy", "rounds", "judge", "budget", "timeout"]))["strategy"] == "debate"
    assert handle({"type": "status"}) == {"status": "ok", "agents": ["a", "b"], "strategy": "debate", "runs": 1}
    assert handle({"type": "agents"}) == {"agents": [agent.describe() for agent in coordinator.agents]}
    assert handle({"type": "history"}) == {"records": [], "enabled": False}


@pytest.mark.parametrize(
    ("event", "error"),
    [
        ({}, "unsupported event type: None"),
        ({"type": ["run"]}, "unsupported event type: ['run']"),
        ({"type": "run"}, "missing prompt"),
        ({"type": "run", "prompt": ""}, "missing prompt"),
        (RUN | {"session_id": {}}, "invalid session_id"),
        ({"type": "register", "agents": echoes(*range(101))}, "too many agents (max 100)"),
        (
            {"type": "register", "agents": [*echoes("b"), {"kind": "echo"}]},
            "invalid agent config: name: Field required.",
        ),
        ({"type": "register", "agents": [{"name": "b"} | python("pass")]}, ANY),
    ],
)
def test_an_event_that_cannot_be_acted_on_changes_nothing(event, error):
    coordinator = team_of(a="A")
    assert DeepseekAdapter(coordinator).handle_harness_event(event) == {"error": error}
    assert (coordinator.agent_names, len(coordinator.runs)) == (["a"], 0)


def test_a_runs_options_are_forwarded_and_what_it_raises_is_raised():
    b = Scripted("B")
    handle = DeepseekAdapter(
        team_of(AgentCoordinator(budget={"max_calls": 4}), a="A", b=b, c=never)
    ).handle_harness_event
    assert handle(RUN | {"strategy": "sequential", "order": ["a", "b"], "context": {"max_chars": 1}})["final"] == "B"
    assert handle(RUN | {"strategy": "supervisor", "supervisor": "b", "workers": ["a"]})["final"] == "B"
    assert handle(RUN | {"rounds": 1, "judge": "b", "timeout": 0.05})["final"] == "B"
    assert b.messages[0] == "…A"
    with pytest.raises(StrategyError):
        handle(RUN | {"strategy": "duel"})
    for more in ({"run_timeout": 0}, {"budget": {"max_calls": 99}, "timeout": 0.05}):
        with pytest.raises(BudgetExceeded):
            handle(RUN | more)


async def test_a_run_waits_a_moment_for_a_slot_and_a_cancelled_one_frees_its_own():
    adapter = DeepseekAdapter(team_of(a=never), max_concurrent_runs=1, run_gate_timeout=0.05)
    holder = asyncio.create_task(adapter.ahandle_harness_event(RUN))
    await asyncio.sleep(0)
    assert await adapter.ahandle_harness_event(RUN) == {"error": "too many concurrent runs"}
    adapter.run_gate_timeout = 30
    holder.cancel()
    assert "rounds" in await adapter.ahandle_harness_event(RUN | {"timeout": 0.01})


def test_a_session_starts_from_the_factory_and_keeps_to_itself():
    sessions = SessionManager(lambda: team_of(made="Made"))
    handle = DeepseekAdapter(default := team_of(a="A"), sessions).handle_harness_event
    handle({"type": "register", "agents": echoes("late")})
    handle({"type": "register", "agents": echoes("own"), "session_id": "s"})
    assert [handle(RUN | {"session_id": each})["meta"]["agents"] for each in ("s", "t", "")] == [
        ["made", "own"],
        ["made"],
        ["a", "late"],
    ]
    assert (len(default.runs), sessions.get("s").runs.recent()[0]["session_id"]) == (1, "s")


def test_the_history_has_each_run_that_gave_an_answer(home):
    agent = Scripted("An answer", OSError())
    adapter = DeepseekAdapter(
        team_of(a=agent), None, RunHistory(home / "h"), history_prompt_limit=0, history_final_limit=2
    )
    meta = adapter.handle_harness_event(RUN | {"session_id": "s"})["meta"]
    adapter.handle_harness_event(RUN)
    record = {"strategy": "broadcast", "prompt": "", "final": "An…", "rounds": 1, "session_id": "s", "index": 1}
    record |= {"elapsed_seconds": meta["elapsed_seconds"], "run_id": meta["run_id"], "timestamp": ANY}
    assert adapter.handle_harness_event({"type": "history"}) == {"records": [record]}
    for _ in range(30):
        adapter.history.append({})
    replies = [adapter.handle_harness_event({"type": "history", "limit": limit}) for limit in (0, "x", "3")]
    assert [len(reply["records"]) for reply in replies] == [20, 20, 3]
