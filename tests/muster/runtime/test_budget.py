import asyncio
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest

from muster import AgentCoordinator, BudgetExceeded, BudgetManager, RunTimeout, build_coordinator
from tests.support import clock
from tests.support.scripted_model import every_time, replies
from tests.support.teams import Scripted, on_model, team_of, too_slow

NO_LIMITS = dict.fromkeys(["max_calls", "max_tokens", "max_cost", "max_seconds"])


def test_a_manager_counts_calls_tokens_and_cost():
    budget = BudgetManager(max_calls=5, pricer=lambda usage: usage["total_tokens"] / 10)
    for _ in range(3):
        budget.reserve()
    budget.commit({"total_tokens": 20})
    budget.settle()
    counts = {"calls": 2, "in_flight": 1, "tokens": 20, "cost": 2, "elapsed_seconds": ANY}
    assert budget.snapshot() == counts | {"limits": NO_LIMITS | {"max_calls": 5}}


@pytest.mark.parametrize("limit", [{"max_calls": 1}, {"max_tokens": 20}, {"max_cost": 0.5, "pricer": lambda _: 0.5}])
def test_a_limit_that_is_reached_refuses_the_next_call(limit):
    budget = BudgetManager(**limit)
    budget.reserve()
    budget.commit({"total_tokens": 20})
    with pytest.raises(BudgetExceeded, match=next(iter(limit))):
        budget.reserve()


def test_threads_cannot_reserve_more_than_there_is():
    budget = BudgetManager(max_calls=50)
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(budget.reserve) for _ in range(400)]
    assert sum(not each.exception() for each in tries) == 50


@pytest.mark.parametrize("budget", [{"calls": 1}, {"max_calls": -1}, {"max_cost": float("nan")}, 5])
def test_a_wrong_budget_is_a_value_error(budget):
    with pytest.raises(ValueError, match="budget"):
        team_of(a="A").run("x", budget=budget)


def test_the_default_is_fresh_for_each_run_and_a_manager_adds_up():
    coordinator, shared = team_of(AgentCoordinator(budget={"max_calls": 2}), a="A", b=OSError()), BudgetManager(5)
    for budget, calls in ((None, 2), (None, 2), (shared, 2), (shared, 4)):
        assert coordinator.run("x", "broadcast", budget=budget)["meta"]["budget"]["calls"] == calls
    assert "budget" not in coordinator.run("x", budget={})["meta"]


def test_a_spent_budget_keeps_the_finished_work_also_of_the_round_that_it_stopped():
    coordinator = team_of(a=Scripted("A1", "A2"), b="B")
    with pytest.raises(BudgetExceeded) as raised:
        coordinator.run("x", "debate", budget={"max_calls": 3})
    stopped = {"a": "A2", "b": {"error": "budget exceeded"}}
    assert raised.value.partial == [
        {"round": 1, "kind": "debate", "responses": {"a": "A1", "b": "B"}},
        {"round": 2, "kind": "debate", "responses": stopped, "incomplete": True},
    ]
    trace = coordinator.runs.get(raised.value.meta["run_id"]).to_dict()
    assert (trace["status"], trace["spans"], trace["partial"]) == ("error", 3, raised.value.partial)
    assert [message["content"] for message in coordinator.memory.all()] == ["x", "A1", "B", "A2"]


@pytest.mark.parametrize("strategy", ["broadcast", "sequential", "debate", "supervisor", "consensus", "relay"])
def test_no_strategy_makes_a_call_too_many(strategy):
    a, b = Scripted("One\nTwo\nThree", "Again"), Scripted("B1", "B2")
    with pytest.raises(BudgetExceeded) as raised:
        team_of(a=a, b=b).run("x", strategy, rounds=3, order="a,b,a,b", budget={"max_calls": 3})
    assert len(a.messages + b.messages) == 3
    assert "B1" in str(raised.value.partial)


@pytest.mark.parametrize(
    "limits", [{"run_timeout": clock.LIMIT, "budget": {"max_seconds": 60}}, {"budget": {"max_seconds": clock.LIMIT}}]
)
def test_the_deadline_ends_the_call_under_way_and_starts_no_other(limits):
    last = Scripted("C")
    with pytest.raises(RunTimeout) as raised:
        team_of(a="A", b=too_slow, c=last).run("x", "sequential", timeout=600, **limits)
    assert (raised.value.partial, last.messages) == ([{"step": 1, "agent": "a", "response": "A"}], [])
    assert (
        raised.value.meta["budget"].items()
        >= {"in_flight": 0, "limits": NO_LIMITS | {"max_seconds": clock.LIMIT}}.items()
    )


async def test_calls_run_at_once_where_the_budget_has_room_for_all(model):
    together = asyncio.Barrier(3)
    model.script(**{name: replies("Yes", before=together) for name in "abc"})
    coordinator = build_coordinator({"agents": on_model(model, *"abc", max_tokens=100)})
    result = await coordinator.arun("x", "broadcast", budget={"max_tokens": 400})
    assert (result["meta"]["status"], result["meta"]["budget"]["tokens"]) == ("ok", 45)


async def test_runs_on_two_loops_share_a_manager_and_the_last_call_may_overshoot(model):
    model.script(a=every_time(replies("Yes")))
    coordinator, shared = build_coordinator({"agents": on_model(model, "a")}), BudgetManager(max_tokens=40)
    runs = [coordinator.arun("x", budget=shared) for _ in range(3)]
    runs += [asyncio.to_thread(coordinator.run, "x", budget=shared) for _ in range(3)]
    outcomes = await asyncio.gather(*runs, return_exceptions=True)
    assert sum(isinstance(outcome, BudgetExceeded) for outcome in outcomes) == len(model.calls) == 3


async def test_a_cost_limit_says_which_agents_it_cannot_count(model):
    model.script(a=replies("Yes"))
    meta = (await build_coordinator({"agents": on_model(model, "a")}).arun("x", budget={"max_cost": 1}))["meta"]
    assert (meta["budget"]["cost"], meta["warnings"]) == (0, ["max_cost does not count a, whose model has no price."])


def test_a_spent_budget_cancels_the_rest_of_a_plan():
    plan = [{"id": own, "task": "x", "depends_on": before} for own, before in (("a", ""), ("b", "a"), ("c", "b"))]
    with pytest.raises(BudgetExceeded) as raised:
        team_of(supervisor=Scripted(plan), a="A").run("x", budget=BudgetManager(max_calls="2"))
    assert [task["status"] for task in raised.value.partial[1]["tasks"]] == ["success", "cancelled", "cancelled"]
