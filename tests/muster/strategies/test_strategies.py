import asyncio
import json
from collections import Counter
from unittest.mock import ANY

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster import Agent, AgentCoordinator, AgentNotFound, ContextPolicy, StrategyError, strategies
from tests.support.teams import Scripted, never, team_of

BOOM = {"error": "boom"}
NAMES = ["broadcast", "sequential", "debate", "supervisor", "consensus", "relay"]


def outcome(result):
    return result["final"], result["meta"]["status"]


def remembered(coordinator):
    return [(message["agent"], message["content"]) for message in coordinator.memory.all()]


@pytest.mark.parametrize("name", NAMES)
def test_a_strategy_called_directly_leaves_no_trace_and_has_no_timeout(name):
    async def slow(_message):
        await asyncio.sleep(0.01)
        return "Slow"

    coordinator = team_of(AgentCoordinator(timeout=0.001), a=slow, b=slow)
    assert strategies.STRATEGIES[name] is getattr(strategies, f"run_{name}")
    for result in (strategies.STRATEGIES[name](coordinator, "x"), strategies.run_strategy(coordinator, name, "x", z=1)):
        assert (result["strategy"], result["meta"]["status"], "run_id" in result["meta"]) == (name, "ok", False)
    assert (len(coordinator.runs), list(strategies.STRATEGIES)) == (0, NAMES)


@pytest.mark.parametrize(
    ("names", "picked"), [(["supervisor"], "broadcast"), (["a", "supervisor"], "supervisor"), (["a", "b"], "debate")]
)
def test_auto(names, picked):
    assert team_of(**dict.fromkeys(names, "Yes")).run("x")["strategy"] == picked


@pytest.mark.parametrize(
    ("names", "strategy", "options", "error"),
    [
        ("ab", "duel", {}, StrategyError),
        *(("a", strategy, {}, StrategyError) for strategy in ("debate", "supervisor", "consensus", "relay")),
        ("ab", "relay", {"order": ["ghost"]}, StrategyError),
        ("ab", "relay", {"order": ["a", "ghost"]}, AgentNotFound),
        ("ab", "sequential", {"order": ["a", "ghost"]}, AgentNotFound),
        ("ab", "sequential", {"order": ["a"] * 257}, StrategyError),
        ("ab", "debate", {"judge": "ghost"}, AgentNotFound),
        ("ab", "consensus", {"judge": "ghost"}, AgentNotFound),
        ("ab", "supervisor", {"supervisor": "ghost"}, AgentNotFound),
        ("ab", "supervisor", {"workers": ["ghost"]}, AgentNotFound),
        ("ab", "broadcast", {"rounds": "many"}, StrategyError),
        ("ab", "broadcast", {"rounds": 51}, StrategyError),
        ("ab", "broadcast", {"timeout": 0}, StrategyError),
    ],
)
def test_a_wrong_request_calls_nobody_and_leaves_a_failed_trace(names, strategy, options, error):
    agent = Scripted("Yes")
    coordinator = team_of(**dict.fromkeys(names, agent))
    with pytest.raises(error):
        coordinator.run("x", strategy, **options)
    assert (agent.messages, [trace["status"] for trace in coordinator.runs.recent()]) == ([], ["error"])


def test_broadcast_feeds_each_round_the_one_before():
    a = Scripted("A1", OSError("boom"), "A3")
    coordinator = team_of(a=a, b=Scripted(2, BOOM, BOOM))
    result = coordinator.run("x", "BROADCAST", rounds=3, judge="ignored")
    replies = [{"a": "A1", "b": 2}, {"a": BOOM, "b": BOOM}, {"a": "A3", "b": BOOM}]
    assert result["rounds"] == [{"round": n, "kind": "broadcast", "responses": r} for n, r in enumerate(replies, 1)]
    assert (a.messages, outcome(result)) == (["x", "A1\n\n2", "A1\n\n2"], ("A3", "partial"))
    assert remembered(coordinator) == [(None, "x"), ("a", "A1"), ("b", 2), ("a", "A3")]


def test_broadcast_under_a_limit_carries_the_prompt_along():
    a = Scripted("12", "345678")
    result = team_of(a=a).run("x", "broadcast", rounds=3, context={"max_chars": 5})
    assert (a.messages, a.contexts, result["final"]) == (["x", "x\n\n12", "…45678"], [[], [], ["x"]], "345678")


def test_replies_keep_the_order_of_registration_and_one_timeout_spares_the_rest():
    [record] = team_of(z=never, a="A").run("x", "broadcast", rounds=0, timeout=0.05)["rounds"]
    assert list(record["responses"].items()) == [("z", {"error": "timeout"}), ("a", "A")]


def test_sequential_shows_each_agent_all_that_came_before():
    a = Scripted("A1", "A2")
    result = team_of(a=a, b=BOOM, c="C").run("x", "sequential", order=["a", "b", "a"])
    steps = [("a", "A1"), ("b", BOOM), ("a", "A2")]
    assert result["rounds"] == [{"step": n, "agent": who, "response": r} for n, (who, r) in enumerate(steps, 1)]
    assert (a.messages, outcome(result)) == (["x", "x\n\n[a]: A1\n\n[b]: {'error': 'boom'}"], ("A2", "partial"))


def test_debaters_hear_each_other_and_the_judge_the_last_round():
    a, judge = Scripted("A1", "A2"), Scripted("J1", BOOM, "Ruling")
    result = team_of(a=a, judge=judge).run("x", "debate", rounds=2)
    assert (a.messages, a.contexts) == (["x", "x"], [["x"], ["x", "[a]: A1", "[judge]: J1"]])
    assert judge.messages[2].split("\n\n")[:-1] == ["x", "[a]: A2"]
    assert result["rounds"][1:] == [
        {"round": 2, "kind": "debate", "responses": {"a": "A2", "judge": BOOM}},
        {"step": "judge", "agent": "judge", "response": "Ruling"},
    ]
    assert result["final"] == "Ruling"


def test_a_debate_remembers_earlier_runs_through_its_policy():
    a = Scripted("A")
    coordinator = team_of(AgentCoordinator(context_policy=ContextPolicy(3, 3, True)), a=a, b="Longer")
    coordinator.run("first", "broadcast")
    result = coordinator.run("second", judge="b")
    assert a.contexts[1] == ["second", "[b]: Lon…", "sec…"]
    assert ([record.get("round") for record in result["rounds"]], result["final"]) == ([1, 2, 3, None], "Longer")


def consensus(*votes, proposals=("A", "B", "C"), names="abc", **options):
    agents = {name: Scripted(*script, "Ruling") for name, *script in zip(names, proposals, votes, strict=True)}
    coordinator = team_of(**agents)
    return coordinator.run("x", "consensus", **options), coordinator


def test_a_plurality_wins_and_votes_are_not_remembered():
    result, coordinator = consensus(" VOTE: B ", "Abstain", BOOM)
    assert result["rounds"] == [
        {"step": "propose", "responses": {"a": "A", "b": "B", "c": "C"}},
        {"step": "vote", "votes": {"a": " VOTE: B ", "b": "Abstain", "c": BOOM}},
        {"step": "final", "winner": "b", "votes": {"b": 1}, "response": "B"},
    ]
    assert (outcome(result), remembered(coordinator)) == (
        ("B", "partial"),
        [(None, "x"), *zip("abc", "ABC", strict=True)],
    )
    ballot = coordinator.get_agent("a").handler.messages[1]
    assert (ballot.startswith("x\n\n[a]: A\n\n[b]: B\n\n[c]: C\n\n"), "vote:<agent_name>" in ballot) == (True, True)


@pytest.mark.parametrize(
    ("votes", "proposals", "tally"),
    [("abz", "ABC", {"a": 1, "b": 1}), ("zzz", "ABC", {}), ("bbb", ["A", BOOM, "C"], {"b": 3})],
    ids=["tie", "no valid vote", "failed winner"],
)
def test_the_judge_decides_where_the_vote_does_not(votes, proposals, tally):
    result, _ = consensus(*votes, proposals=proposals, judge="c")
    assert result["rounds"][-1] == {"step": "final", "judge": "c", "votes": tally, "response": "Ruling"}
    assert result["final"] == "Ruling"


@pytest.mark.parametrize(
    ("vote", "winner"),
    [
        ("agent1", "agent1"),
        ("I say vote:agent10.", "agent10"),
        ("vote: agent10, or else vote: agent1", None),
        ("**Vote:** <agent10>", "agent10"),
        ("我的选择是vote：研究员因为更好", "研究员"),
        ("vote:agent100", None),
        ("vote:agent1-b", None),
        ("agent1 is best", "agent1"),
    ],
)
def test_a_vote_counts_for_a_whole_name(vote, winner):
    result, _ = consensus(vote, "?", "?", names=["agent1", "agent10", "研究员"])
    assert result["rounds"][-1].get("winner") == winner


@pytest.mark.fuzz
@settings(max_examples=settings().max_examples // 3)
@given(
    st.lists(st.text("a1文*(|\\", min_size=1, max_size=3), min_size=2, max_size=4, unique=True),
    st.lists(st.integers(0, 4), min_size=4, max_size=4),
    st.sampled_from(["{}", "vote:{}", " VOTE: {} ", "I say vote: {}. Thanks."]),
)
def test_each_vote_counts_once_and_for_whom_it_names(names, choices, form):
    meant = [names[choice] if choice < len(names) else None for choice in choices[: len(names)]]
    result, _ = consensus(*(form.format(name or "nobody") for name in meant), proposals=names, names=names)
    assert result["rounds"][-1]["votes"] == Counter(filter(None, meant))


def test_a_relay_passes_the_draft_on_until_it_stops_changing():
    a, b = Scripted("D1", "D2"), Scripted(BOOM, "D1")
    result = team_of(c="Unused", a=a, b=b).run("The task", "relay", rounds=5, order=["a", "b"])
    steps = [
        [{"step": 1, "agent": "a", "response": x}, {"step": 2, "agent": "b", "response": y}]
        for x, y in (("D1", BOOM), ("D2", "D1"))
    ]
    assert result["rounds"] == [
        {"round": n + 1, "kind": "relay", "steps": steps[n], "converged": bool(n)} for n in (0, 1)
    ]
    assert (a.messages[1].startswith("The task"), "D1" in a.messages[1], result["final"]) == (True, True, "D1")
    assert len(team_of(a=str.upper, b=str.upper).run("x", "relay")["rounds"]) == 2


def plan(*tasks):
    return json.dumps(
        {"tasks": [dict(zip(("id", "description", "agent", "depends_on"), t, strict=False)) for t in tasks]}
    )


def test_a_supervisor_plans_has_the_graph_worked_and_reports():
    written = plan(("t1", "Find", "a"), ("t2", "Break", "b"), ("t3", "Use", "a", "t1"), ("t4", "Skip", "b", "t2"))
    boss, a = Scripted(written, "Report"), Scripted("Found", "Used")
    coordinator = team_of(a=a, b=BOOM, supervisor=boss)
    coordinator.register_agent(Agent("idle", str, role="Rests.", capabilities="naps"))
    result = coordinator.run("The goal")
    ended = [("a", "success", "output", "Found"), ("b", "failed", "error", "boom")]
    ended += [("a", "success", "output", "Used"), ("b", "skipped", "error", ANY)]
    work = {
        "step": "work",
        "subtasks": ["Find", "Break", "Use", "Skip"],
        "assigned": {"a": ["Find", "Use"], "b": ["Break", "Skip"]},
        "results": {"a": "Found\nUsed", "b": {"error": "no successful tasks"}},
        "tasks": [
            {"task_id": f"t{n}", "agent": agent, "status": status, key: value, "duration_ms": ANY}
            for n, (agent, status, key, value) in enumerate(ended, 1)
        ],
        "plan_info": {"format": "json", "notes": []},
    }
    said = [
        {"step": step, "agent": "supervisor", "response": r} for step, r in (("plan", written), ("report", "Report"))
    ]
    assert (result["rounds"], outcome(result)) == ([said[0], work, said[1]], ("Report", "partial"))
    planning, reporting = boss.messages
    assert (a.messages, "JSON" in planning, "JSON" in reporting) == (["Find", "Use"], True, False)
    assert all(part in planning for part in ("The goal\n\n", "idle: Rests.; capabilities: naps"))
    assert all(part in reporting for part in ("The goal\n\n", "t1 (a):\nFound", "t2 (b):\nFAILED: boom", "SKIPPED"))


def test_the_supervisor_and_the_workers_can_be_chosen_and_each_task_has_the_timeout():
    coordinator = team_of(a="Unused", b=Scripted("One\nTwo", "Report"), c=never, d="D")
    work = coordinator.run("x", "supervisor", supervisor="b", workers=["d", "c"], timeout=0.05)["rounds"][1]
    assert [(task["agent"], task["status"]) for task in work["tasks"]] == [("d", "success"), ("c", "timeout")]


def test_a_supervisor_may_return_its_plan_as_data():
    boss = Scripted({"tasks": [{"task": "It's this"}]}, "Report")
    assert team_of(boss=boss, a="A").run("x", "supervisor")["rounds"][1]["subtasks"] == ["It's this"]


@pytest.mark.parametrize("strategy", NAMES)
def test_a_limit_cuts_what_is_passed_on_and_never_the_answer(strategy):
    a, b = Scripted("a" * 5000), Scripted("b" * 5000)
    result = team_of(a=a, b=b).run("x", strategy, rounds=2, context={"max_chars": 100})
    own_tasks = ["a" * 5000] * (strategy == "supervisor")
    assert [message for message in a.messages + b.messages if len(message) > 1000] == own_tasks
    assert len(result["final"]) >= 5000
