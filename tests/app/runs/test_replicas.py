"""Two servers on one PostgreSQL database."""

import asyncio
import os
import re
import signal
import time
from collections import Counter

import pytest

from tests.support.client import LEADER, RUNS, Run, Team, eventually, read
from tests.support.scripted_model import dispatches, says

pytestmark = pytest.mark.databases("postgresql")

LOST_AFTER = 2


@pytest.fixture
def limits():
    return {"lost_after_seconds": LOST_AFTER}


@pytest.fixture
async def replicas(configure, spawn, limits):
    """Started together, on an empty database."""
    configure(limits=limits)
    both = await asyncio.gather(spawn(), spawn())
    yield both
    for replica in both:
        print(replica.process.log)
        assert not replica.process.log.count("Traceback")


@pytest.mark.parametrize("limits", [{}], ids=["default limits"])
async def test_chaos_fifty_runs_finish_though_one_replica_is_killed_midway(replicas, model, record_property):
    doomed, survivor = replicas
    go = asyncio.Event()

    def job(call):
        return re.search(r"Job \d+", call.text)[0]

    def lead(call):
        has_results = bool(call.results)
        return says(f"Answer to {job(call)}") if has_results else dispatches(researcher="Dig", writer="Draft")

    model.script_by_rule(
        leader=lead,
        researcher=lambda call: says(f"Facts of {job(call)}"),
        writer=lambda call: says(f"Text of {job(call)}", after=go),
    )
    clients = [replica.client() for replica in replicas]
    runs = await asyncio.gather(*(clients[n % 2].start("researcher", "writer", message=f"Job {n}") for n in range(50)))
    await asyncio.gather(*(run.until("turn.finished", agent="researcher") for run in runs))
    await model.called("writer", 50)

    await doomed.stop()
    killed_at = time.monotonic()
    await model.called("writer", 75)
    record_property("takeover_seconds", takeover := round(time.monotonic() - killed_at, 1))
    print(f"All 25 runs were taken over after {takeover} s.")
    go.set()

    for number, run in enumerate(runs):
        run.client = run.team.client = clients[1]
        done = await run.outcome()
        assert (done["status"], done["final"]) == ("succeeded", f"Answer to Job {number}")
        results = sorted(notice.partition("交付内容为: ")[2] for notice in await run.team.notices(LEADER, "result"))
        assert results == [f"Facts of Job {number}", f"Text of Job {number}"]
    assert Counter(call.agent for call in model.calls) == {"leader": 100, "researcher": 50, "writer": 75}
    assert (survivor.process.log.count("Taking over run"), takeover < 15) == (25, True)


@pytest.mark.parametrize("strategy", ["leader", "sequential"])
@pytest.mark.parametrize("wakes", ["during its successor's turn", "after the run"])
async def test_a_replica_that_is_paused_past_its_heartbeat_doubles_nothing(replicas, model, strategy, wakes):
    paused, other = replicas
    stale, fresh = asyncio.Event(), asyncio.Event()
    model.script(writer=[says("StaleStale", after=stale), says("Fresh", after=fresh)])
    model.script(*([dispatches(writer="Draft"), says("Fresh")] if strategy == "leader" else []))
    run = await paused.client().start("writer", strategy=strategy)
    await run.until("turn.delta", agent="writer")
    os.kill(paused.process.process.pid, signal.SIGSTOP)
    run.client = run.team.client = other.client()
    await run.until("turn.delta", attempt=2)
    stale.set()
    if wakes == "after the run":
        fresh.set()
        await run.outcome()
    os.kill(paused.process.process.pid, signal.SIGCONT)
    await asyncio.sleep(LOST_AFTER / 2)  # Two renewals, for it to do whatever harm it would.
    fresh.set()

    done = await run.outcome()
    assert (done["final"], len(run.of("turn.finished", agent="writer"))) == ("Fresh", 1)
    if strategy == "leader":
        assert [text for text in await run.team.contents("writer") if "总控" not in text] == ["Draft", "Fresh"]
        assert [len(await run.team.notices(LEADER, kind)) for kind in ("result", "failure")] == [1, 0]
    model.script(says("Awake"))
    assert (await (await paused.client().start("writer")).outcome())["final"] == "Awake"
    assert await paused.stop(signal.SIGTERM) == 0


async def test_events_approval_cancel_and_keys_cross_replicas(replicas, model):
    one, other = (replica.client() for replica in replicas)
    model.script(dispatches(writer="Draft"), writer=says("HalfHalf", after=asyncio.Event()))
    asked = {"message": "Why?", "agent_names": ["writer"], "approve_plans": True}
    answers = await asyncio.gather(
        *(each.post(RUNS, json=asked, headers={"idempotency-key": "k"}) for each in (one, other))
    )
    [run_id] = {answer.json()["run_id"] for answer in answers}
    run = Run(one, run_id)
    await run.until("plan.proposed")
    await Run(other, run_id).decide()
    await run.until("turn.delta", agent="writer")
    assert (await run.cancel())["turns"][1]["text"] == "Half"
    await asyncio.wait_for(model.calls_of("writer")[0].abandoned.wait(), 30)
    assert (await Run(other, run_id).outcome()) == await run.outcome()


async def test_runs_on_threads_that_overlap_all_finish_and_each_thread_hears_each_result_once(replicas, model):
    def lead(call):
        is_done = "final answer" in call.messages[-1]["content"]
        return says("Done") if is_done else dispatches(writer="Draft")

    model.script_by_rule(leader=lead, writer=lambda call: says("Text"))
    clients = [replica.client() for replica in replicas]
    teams = [await clients[0].init("writer") for _ in range(2)]
    pairs = [(leader, writer) for leader in teams for writer in teams] * 5
    maps = [{LEADER: leader.threads[LEADER], "writer": writer.threads["writer"]} for leader, writer in pairs]
    runs = await asyncio.gather(*(clients[n // 3 % 2].start(thread_ids=each) for n, each in enumerate(maps)))
    assert [(await run.outcome())["final"] for run in runs] == ["Done"] * 20
    for team in teams:
        assert (len(await team.notices(LEADER, "result")), (await team.contents("writer")).count("Text")) == (10, 10)


@pytest.mark.parametrize("limits", [{"stream_after_seconds": 0.05}], ids=["early streams"])
async def test_the_routers_queues_and_cancels_cross_replicas(replicas, model):
    one = await replicas[0].client().init("researcher", "writer")
    other = Team(replicas[1].client(), one.threads)
    go = asyncio.Event()
    model.script(
        says("42"), writer=[says("One", after=go), says("Two")], researcher=says("Half", after=asyncio.Event())
    )
    first, digging = await one.open("writer", "t1"), await one.open("researcher")
    second, leading = await other.open("writer", "t2"), await other.open(LEADER)
    await asyncio.gather(model.called("writer"), model.called("researcher"), asyncio.sleep(0.5))
    assert len(model.calls) == 2
    await other.client.ok("POST", digging.headers["content-location"] + "/cancel")
    assert (await read(digging)).error["error"] == "cancelled"
    go.set()
    await asyncio.gather(*map(read, (first, second, leading)))
    assert [text for text in await other.contents("writer") if "总控" not in text] == ["t1", "One", "t2", "Two"]
    assert model.calls[-1].results == ["One", "Two"]
    assert "cancelled" in model.calls[-1].text


async def test_while_the_database_is_away_new_work_is_refused_and_runs_go_on_once_it_is_back(replicas, model, database):
    one, other = (replica.client() for replica in replicas)
    go = asyncio.Event()
    model.script(dispatches(writer="Draft"), says("42"), writer=says("Text", after=go))
    run = await one.start("writer")
    await run.until("turn.delta", agent="writer")
    run.client = other
    outcome = asyncio.create_task(run.outcome())
    await asyncio.sleep(0.5)
    with database.away():
        go.set()
        assert [(await one.get(probe)).status_code for probe in ("/health", "/ready")] == [200, 503]
        refused = await other.post(RUNS, json={"message": "Why?", "agent_names": ["writer"]})
        assert (refused.status_code, refused.json()["error"]) == (503, "database unavailable")
        assert (await one.post(f"{run.path}/cancel")).status_code == 503
        await asyncio.sleep(LOST_AFTER + 0.5)  # Longer than a heartbeat may be silent.
    done = await outcome
    assert (done["final"], [turn["attempt"] for turn in done["turns"]]) == ("42", [1, 1, 1])
    assert await eventually(lambda: one.ok("GET", "/ready"))
