"""Twenty-six faults that were measured in the coordinator package which Muster replaces. Muster has none of them."""

import asyncio
import json
import os
import signal
import threading
from datetime import datetime

import pytest

from muster import (
    AgentCoordinator,
    AgentFactory,
    BudgetExceeded,
    BudgetManager,
    MessageStore,
    ProviderError,
    SessionManager,
    build_coordinator,
    chat_completion,
)
from tests.support import clock
from tests.support.client import eventually
from tests.support.processes import run_muster
from tests.support.scripted_model import (
    USAGE,
    ScriptedModel,
    answers_with,
    every_time,
    refuses,
    replies,
    stalls,
    times_out,
)
from tests.support.teams import Scripted, echoes, on_model, python, team_of

TEN = [f"agent{number}" for number in range(10)]


def all_say(model, names, text="Yes"):
    model.script(**{name: every_time(replies(text)) for name in names})


@pytest.fixture
async def elsewhere():
    """Another origin, which nothing may reach."""
    async with ScriptedModel().serving() as other:
        yield other
    assert other.calls == []


async def test_01_an_event_needs_the_role_of_its_action_on_any_path(start):
    gateway = await start(agents=echoes("a"))
    needs = {"status": "viewer", "agents": "viewer", "run": "ada", "history": "ops", "register": "root"}
    callers = ["viewer", "ada", "ops", "root"]
    for kind, lowest in needs.items():
        answers = [await gateway.client(name).post("/run", json={"type": kind, "prompt": "x"}) for name in callers]
        too_low = callers.index(lowest)
        assert [answer.status_code for answer in answers] == [403] * too_low + [200] * (4 - too_low), kind


async def test_02_registering_runs_no_program_reads_no_file_and_leaks_no_key(start, home, elsewhere):
    os.environ["OPENAI_API_KEY"] = "the-servers-key"
    root = (await start(agents=echoes("a"), coordinator={"allowed_hosts": ["127.0.0.1"]})).client("root")
    for entry in (
        python("open('ran', 'w')"),
        {"kind": "http", "url": (home / "config.yaml").as_uri()},
        {"kind": "openai", "base_url": elsewhere.url},
    ):
        assert (await root.register({"name": "b"} | entry))[0] == 400
    assert ((await root.run("x"))["final"], (home / "ran").exists()) == ("a echo: x", False)


async def test_03_a_key_follows_no_redirect(model, elsewhere):
    model.script(*(answers_with("", status, location=f"{elsewhere.url}/chat/completions") for status in (302, 307)))
    for _ in range(2):
        with pytest.raises(ProviderError, match="redirect"):
            await asyncio.to_thread(chat_completion, model.url, "key", "m", [{"role": "user", "content": "x"}])


@pytest.mark.parametrize("session_id", [None, "same"], ids=["04 no session", "05 one session id"])
async def test_04_05_callers_share_no_memory(start, model, session_id):
    gateway = await start(agents=on_model(model, "a", "b"))
    all_say(model, "ab")
    await gateway.client("root").run("A secret", session_id=session_id)
    for name, remembers in (("ada", False), ("root", True)):
        model.calls.clear()
        await gateway.client(name).run("x", "debate", rounds=1, session_id=session_id)
        assert any("A secret" in call.text for call in model.calls) is remembers


async def test_04_runs_that_overlap_do_not_hear_each_other():
    a = Scripted("A")
    coordinator = team_of(a=a, b=str)
    await asyncio.gather(*(coordinator.arun(prompt, "debate") for prompt in ("first", "second")))
    assert not [context for context in a.contexts if "first" in str(context) and "second" in str(context)]


async def test_05_a_sessions_agents_are_its_callers_alone(start):
    gateway = await start(agents=[])
    await gateway.client("root").register(*echoes("own"), session_id="a")
    asked = [("root", "a"), ("root", "b"), ("ada", "a")]
    assert [(await gateway.client(n).event("status", session_id=s))["agents"] for n, s in asked] == [["own"], [], []]


async def test_06_calls_that_are_cut_short_give_their_slots_back(start):
    ada = (
        await start(agents=[{"name": name, "handler": "builtins:str"} for name in "abcde"], limits={"turns": 2})
    ).client()
    assert (await ada.try_run(timeout=0))[0] == 400
    for cut in [{"timeout": 1e-9}, {"run_timeout": 1e-4}] * 8:
        await ada.try_run(**cut)
    assert ((await ada.run())["meta"]["status"], (await ada.get("/ready")).status_code) == ("ok", 200)


async def test_07_a_request_can_only_lower_the_budget(start):
    ada = (await start(agents=echoes("a"), coordinator={"budget": {"max_calls": 8}})).client()
    for budget, calls in (({}, 8), ({"max_calls": None}, 8), ({"max_calls": 40}, 8), ({"max_calls": 2}, 2)):
        status, body = await ada.try_run(rounds=40, budget=budget)
        assert (status, len(body["partial"])) == (422, calls)


async def test_08_rounds_text_plans_and_sessions_have_caps(start):
    agents = [{"name": "supervisor", "message_template": "Task\n" * 2000}, *echoes("a", "b")]
    gateway = await start(agents=agents, limits={"sessions_per_caller": 5})
    ada = gateway.client()
    assert (await ada.try_run(rounds=51))[0] == 400
    status, body = await ada.try_run("x", rounds=50)
    assert (status, len(json.dumps(body)) < 8 * 2**20) == (422, True)
    result = await ada.run(strategy="supervisor")
    assert (len(result["rounds"][1]["tasks"]), result["meta"]["status"]) == (200, "partial")
    for number in range(20):
        await ada.event("status", session_id=number)
    assert (await ada.ok("GET", "/status"))["sessions"] == 5


async def test_09_a_prompt_is_no_option_and_a_token_is_always_needed(spawn):
    parse = "import argparse; p = argparse.ArgumentParser(); p.add_argument('text'); print(p.parse_args().text)"
    for options in (python(parse), python(parse, "--"), python("print(sys.stdin.read())", stdin=True)):
        assert await AgentFactory.from_config({"name": "a"} | options).ahandle("--help") == "--help"
    os.environ["DS_AGENT_TOKEN"] = ""
    assert (await (await spawn("--agents", "a")).client(None).try_run())[0] == 401


async def test_10_a_run_is_charged_its_own_tokens(start, model):
    ada = (await start(agents=on_model(model, "a"), coordinator={"budget": {"max_tokens": 999}})).client()
    model.script(a=[replies("Yes", before=asyncio.Barrier(8))] * 8)
    metas = [result["meta"] for result in await asyncio.gather(*(ada.run() for _ in range(8)))]
    assert [(meta["usage"]["total"], meta["budget"]["tokens"]) for meta in metas] == [(USAGE, 15)] * 8


@pytest.mark.parametrize(("budget", "calls"), [({"max_tokens": 20}, 2), ({"max_cost": 1e-9}, 1)])
async def test_11_token_and_cost_limits_hold_under_parallel_calls(model, budget, calls):
    priced = {"name": "gpt-4o-mini", "provider": "openai", "price": {"input": 1, "output": 2}}
    all_say(model, TEN)
    with pytest.raises(BudgetExceeded) as raised:
        await build_coordinator({"models": [priced], "agents": on_model(model, *TEN)}).arun(
            "x", "broadcast", budget=budget
        )
    assert (len(model.calls), raised.value.meta["usage"]["cost"]) == (calls, pytest.approx(calls * 20e-6))


async def test_11_12_a_timeout_ends_the_request_itself_and_its_tokens_count(model):
    model.script(a=times_out())
    result = await build_coordinator({"agents": on_model(model, "a", retries=2)}).arun("x" * 300, timeout=clock.LIMIT)
    await asyncio.wait_for(model.calls[0].abandoned.wait(), 30)
    usage = result["meta"]["usage"]
    assert (len(model.calls), usage["total"]["prompt_tokens"] >= 100, usage["estimated"]) == (1, True, True)


async def test_12_abandoned_handlers_hold_up_nobody():
    release = threading.Event()
    stuck = team_of(**{f"stuck{number}": lambda _: release.wait() for number in range(64)})
    try:
        await stuck.abroadcast("x", timeout=0.2)
        assert await team_of(a=str).abroadcast("x") == {"a": "x"}
    finally:
        release.set()


async def test_12_a_caller_who_leaves_stops_its_run_and_frees_its_slot(start, model):
    gateway = await start(agents=on_model(model, "a"), limits={"turns_per_caller": 1})
    ada, ops = gateway.client(), gateway.client("ops")
    model.script(a=[stalls(), replies("Next")])
    leaving = asyncio.create_task(ada.run(rounds=10))
    call = await model.called("a")
    leaving.cancel()
    await asyncio.wait_for(call.abandoned.wait(), 30)

    async def stopped():
        return (await ops.ok("GET", "/runs"))["runs"][0]["error"]

    async def admitted():  # The slot is freed just after the trace is stored.
        status, body = await ada.try_run()
        return status != 429 and body

    assert ("cancelled" in await eventually(stopped), (await eventually(admitted))["final"]) == (True, "Next")


async def test_13_waiting_for_a_slot_is_no_timeout(start, model):
    names = [f"agent{number}" for number in range(40)]
    ada = (await start(agents=on_model(model, *names), limits={"turns": 1})).client()
    model.script_by_rule(**dict.fromkeys(names, lambda call: clock.advance(1) or replies("Yes")))
    meta = (await ada.run(timeout=clock.LIMIT))["meta"]
    assert (meta["status"], meta["elapsed_seconds"] > clock.LIMIT, len(model.calls)) == ("ok", True, 40)


@pytest.mark.parametrize("strategy", ["broadcast", "sequential", "debate", "supervisor", "consensus", "relay"])
async def test_14_failure_does_not_look_like_success(model, strategy):
    model.script(a=every_time(refuses(500)), b=every_time(replies(None)))
    coordinator = build_coordinator({"agents": on_model(model, "a", "b")})
    result = await coordinator.arun("The prompt", strategy)
    assert (result["meta"]["status"], coordinator.runs.recent()[0]["status"]) == ("failed", "error")
    assert "failed" in result["meta"]["error"]
    assert (isinstance(result["final"], str), any(record.get("converged") for record in result["rounds"])) == (
        True,
        False,
    )
    assert len(coordinator.memory) == 1
    if strategy == "supervisor":
        assert result["rounds"][1]["subtasks"] == ["The prompt"]


async def test_15_each_fault_has_its_status_and_no_mistake_is_paid_for(start, model):
    ada = (await start(agents=on_model(model, "a", "b"))).client()
    mistakes = [
        {"strategy": "duel"},
        {"strategy": "debate", "judge": "ghost"},
        {"strategy": "consensus", "judge": "ghost"},
    ]
    mistakes += [{"rounds": "many"}, {"budget": {"calls": 1}}, {"context": "short"}, {"timeout": "soon"}, {"cache": []}]
    for mistake in mistakes:
        status, body = await ada.try_run(**mistake)
        assert (status, [*mistake][-1] in body["detail"], model.calls) == (400, True, [])
    assert (await ada.get("/agents", headers={b"authorization": "Bearer é".encode()})).status_code == 401

    model.script(a=[replies("A"), times_out()], b=refuses(400, "The provider's reason"))
    status, body = await ada.try_run(strategy="sequential", order=["a", "b", "a"], timeout=600, run_timeout=clock.LIMIT)
    assert (status, body["error"], body["partial"][0]["response"]) == (422, "budget exceeded", "A")
    assert "The provider's reason" in body["partial"][1]["response"]["error"]


async def test_16_a_dependent_task_sees_the_goal_and_its_inputs(model):
    tasks = [
        {"id": "t1", "task": "Find"},
        {"id": "t2", "task": "Aside"},
        {"id": "t3", "task": "Use", "depends_on": ["t1"]},
    ]
    coordinator = team_of(supervisor=json.dumps(tasks), finder=Scripted("The finding"), other="Unrelated")
    coordinator.register_agent(*AgentFactory.from_configs(on_model(model, "user")))
    model.script(user=replies("Used"))
    await coordinator.arun("The goal")
    _, context, message = (each["content"] for each in model.calls[0].messages)
    assert ([part in context for part in ("The goal", "The finding", "Unrelated")], message) == (
        [True, True, False],
        "Use",
    )


@pytest.mark.parametrize(
    ("written", "tasks"),
    [
        ('{"tasks": [{"task": "A", "depends_on": ["ghost"]}]}', ["A"]),
        ('[{"id": "t1", "task": "A"}, {"task": "B", "depends_on": "t1"}]', ["A", "B"]),
        ('[{"task": "A"}]', ["A"]),
        ("1. 2024 sales\n- 3D model", ["2024 sales", "3D model"]),
    ],
)
def test_17_plans_are_read_tolerantly(written, tasks):
    result = team_of(supervisor=written, a="Done").run("x")
    work = result["rounds"][1]
    assert (work["subtasks"], result["meta"]["status"], len(work["plan_info"]["notes"])) == (
        tasks,
        "ok",
        "ghost" in written,
    )


def test_18_a_vote_for_agent10_is_none_for_agent1():
    voters = {name: Scripted(name, "All told I vote:agent10 here") for name in ("agent1", "agent10")}
    assert team_of(**voters).run("x", "consensus")["rounds"][-1]["votes"] == {"agent10": 2}


def test_19_handlers_can_hear_a_debate_and_a_cut_drops_the_oldest_text():
    b = Scripted("B")
    coordinator = team_of(a="The first answer", b=b)
    coordinator.run("x", "debate", rounds=2)
    coordinator.run(prompt := "A long prompt. " * 50, "sequential", context={"max_chars": 30})
    assert "[a]: The first answer" in b.contexts[1]
    assert (b.messages[-1], b.contexts[-1]) == ("…rompt. \n\n[a]: The first answer", [prompt])


@pytest.mark.parametrize("make", [AgentCoordinator, build_coordinator])
def test_20_memory_is_bounded_by_default(make):
    a = Scripted("A")
    coordinator = team_of(make(), a=a, b="B")
    for _ in range(31):
        coordinator.run("x", "debate")
    assert max(map(len, a.contexts)) == 100


async def test_21_the_cache_and_the_context_are_each_runs_to_choose(model):
    coordinator = AgentCoordinator(cache=True)
    coordinator.register_agent(*AgentFactory.from_configs(on_model(model, "a")))
    model.script(a=[answers_with({"error": {"message": "In a 200"}}), replies("Once"), replies("Fresh")])
    assert (await coordinator.arun("x", context={"max_chars": 1}))["meta"]["status"] == "failed"
    results = await asyncio.gather(*(coordinator.arun("x") for _ in range(8)))
    assert ({each["final"] for each in results}, sum(each["meta"]["usage"]["cache_hits"] for each in results)) == (
        {"Once"},
        7,
    )
    assert (await coordinator.arun("x", cache=False))["final"] == "Fresh"
    assert (coordinator.cache, coordinator.context_policy, (await coordinator.arun("x"))["final"]) == (
        True,
        None,
        "Once",
    )


async def test_22_every_entry_point_works_and_honours_the_config(configure, spawn, model):
    agents = [{"name": "chain", "kind": "fallback", "backends": ["slow"]}, *echoes("a"), *on_model(model, "slow")]
    configure(agents=agents, coordinator={"timeout_seconds": 0.5, "strategy": "broadcast", "rounds": 2})
    model.script(slow=every_time(stalls()))
    root = (await spawn()).client("root")
    by_command = json.loads((await run_muster("run", "--prompt", "x", "--json")).stdout)
    for result in (by_command, await root.event("run", prompt="x")):
        assert [record["responses"]["chain"] for record in result["rounds"]] == [{"error": "timeout"}] * 2
    assert (await root.register(*echoes("early"), {"name": "bad", "kind": "oracle"}))[0] == 400
    assert "early" not in (await root.event("status"))["agents"]
    lines = '{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": []}\n'
    lines += '{"jsonrpc": "2.0", "id": 2, "method": "ping"}\n'
    done = await run_muster("mcp", stdin=lines)
    assert (done.code, json.loads(done.stdout.splitlines()[-1])["result"]) == (0, {})


async def test_23_the_documented_names_work(model):
    model.script(answers_with("<html>"))
    with pytest.raises(ProviderError):
        await asyncio.to_thread(chat_completion, model.url, "k", "m", [{"role": "user", "content": "x"}], retries=0)
    budget, sessions = BudgetManager(), SessionManager(ttl=0)
    budget.reserve()
    budget.commit()
    sessions.get_or_create("s")
    assert (MessageStore().total_chars(), budget.snapshot()["calls"], sessions.get("s")) == (0, 1, None)


async def test_24_a_run_can_be_followed_and_is_in_the_one_store_from_its_start(start, model):
    gateway = await start(agents=on_model(model, "a"))
    ops, go = gateway.client("ops"), asyncio.Event()
    model.script(a=replies("A", before=go))
    running = asyncio.create_task(gateway.client().run(session_id="s"))
    await model.called("a")
    [trace] = (await ops.ok("GET", "/runs"))["runs"]
    go.set()
    assert (trace["status"], trace["run_id"]) == ("running", (await running)["meta"]["run_id"])
    assert (await ops.ok("GET", f"/runs/{trace['run_id']}")).items() >= {"status": "ok", "session_id": "s"}.items()
    assert [event.text async for event in team_of(a="A").astream("x") if event.type == "turn.delta"] == ["A"]


async def test_25_sigterm_lets_a_run_finish_and_a_restart_loses_nothing(configure, spawn, model):
    configure(agents=on_model(model, "a"))
    first, go = await spawn(), asyncio.Event()
    root = first.client("root")
    await root.register(*echoes("shared"))
    await root.register(*echoes("own"), session_id="s")
    model.script(a=[replies("Earlier"), replies("Remembered", before=go), replies("Again"), replies("Ruling")])
    await root.run()
    running = asyncio.create_task(root.run(session_id="s"))
    await model.called("a", 2)
    first.process.process.send_signal(signal.SIGTERM)
    await eventually(lambda: asyncio.sleep(0, "Shutting down" in first.process.log))
    go.set()
    run_id = (await running)["meta"]["run_id"]
    assert await first.process.process.wait() == 0

    root = (await spawn()).client("root")
    assert (await root.ok("GET", f"/runs/{run_id}"))["status"] == "ok"
    described = (await root.ok("GET", "/agents"))["agents"]
    assert ([each["name"] for each in described], described[0]["total_usage"]) == (["a", "shared"], USAGE)
    assert (await root.run("x", "debate", rounds=1, session_id="s"))["meta"]["agents"] == ["a", "own"]
    assert "[a]: Remembered" in model.calls[2].text


async def test_26_connections_are_pooled_times_have_zones_variables_are_filled_and_health_is_open(start, model):
    os.environ["AGENT_KEY"] = "from-the-environment"
    gateway = await start(agents=on_model(model, "a", api_key="${AGENT_KEY}"))
    all_say(model, "a")
    await gateway.client().run(rounds=5)
    assert len({call.peer for call in model.calls}) == 1
    assert model.calls[0].headers["authorization"] == "Bearer from-the-environment"
    assert datetime.fromisoformat((await gateway.client("ops").ok("GET", "/runs"))["runs"][0]["started_at"]).tzinfo
    assert await gateway.client(None).ok("GET", "/health") == {"status": "ok"}
