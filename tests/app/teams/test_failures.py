"""A failure never looks like success, a specialist's leader hears of it, and the thread works afterwards."""

import asyncio
import json
from dataclasses import replace

import pytest

from tests.conftest import KEY
from tests.support import clock
from tests.support.client import LEADER, Team, eventually, read
from tests.support.scripted_model import HANG_UP, Reply, calls, chunk, dispatches, ending, refuses, says

pytestmark = pytest.mark.databases

LATE_FAILURES = {
    "cut": Reply([chunk(content="Half"), HANG_UP]),
    "error chunk": Reply([chunk(content="Half"), {"error": {"message": "Overloaded"}}]),
    "empty": Reply(ending()),
}


async def assert_only_the_leader_was_told(team, model, cause):
    [notice] = await team.notices(LEADER, "failure")
    assert all(part in notice for part in ("writer", "Draft", cause))
    assert await team.notices(LEADER, "result") == await team.contents("researcher") == []
    model.script(writer=says("Better"))
    assert (await team.turn("writer")).status == "子智能体writer完成Go.工作"
    assert "Half" not in model.calls[-1].text


@pytest.mark.parametrize("status", [400, 401, 429, 500])
async def test_a_providers_refusal_is_a_502(team, model, status, caplog):
    model.script(writer=refuses(status, f"Bad key {KEY}"))
    got, body = await team.refusal("writer", "Draft")
    assert (got, body["error"]) == (502, "upstream error")
    assert await team.contents("writer") == []
    await assert_only_the_leader_was_told(team, model, f"HTTP {status}")
    assert KEY not in json.dumps([body, await team.messages(LEADER), caplog.text])


@pytest.mark.contract
async def test_an_unknown_model_is_a_502(team, model):
    status, body = await team.refusal("writer", "Draft", model="nope")
    assert (status, body["error"]) == (502, "unknown model")
    await assert_only_the_leader_was_told(team, model, "'nope' is unknown")


@pytest.mark.parametrize("failure", LATE_FAILURES.values(), ids=LATE_FAILURES)
async def test_a_later_failure_is_an_error_frame(ada, team, model, failure):
    model.script(writer=failure)
    stream = await team.turn("writer", "Draft")
    run = await ada.ok("GET", f"/api/threads/{team.threads['writer']}/runs/{stream.run_id}")
    assert (run["status"], run["outcome"], run["total_tokens"] > 0) == ("error", stream.error, True)
    assert await team.contents("writer") == ["Draft"]
    await assert_only_the_leader_was_told(team, model, stream.error["message"])


@pytest.mark.parametrize("failure", LATE_FAILURES.values(), ids=LATE_FAILURES)
async def test_a_leaders_failure_is_never_an_empty_list(team, model, failure):
    model.script(failure, says("Better"))
    assert (await team.turn(LEADER)).error["error"] == "upstream error"
    assert (await team.turn(LEADER)).status == []


async def test_a_refused_leader_tells_nobody_of_the_message(team, model):
    model.script(refuses(401))
    assert (await team.refusal(LEADER))[0] == 502
    assert [await team.contents(member) for member in team.threads] == [[], [], []]


@pytest.mark.parametrize(
    ("second", "phrase"),
    [(calls("agent_orchestration", '{"disp'), "invalid dispatch"), (refuses(500), "upstream error")],
)
async def test_a_correction_that_does_not_help_is_an_error_frame(team, model, second, phrase):
    model.script(calls("agent_orchestration", '{"disp'), second, dispatches(writer="Draft"))
    assert (await team.turn(LEADER)).error["error"] == phrase
    assert await team.notices("researcher", "dispatch") == []
    assert (await team.turn(LEADER)).status == [["writer", "Draft"]]


async def test_a_refusal_after_the_stream_has_begun_is_an_error_frame(start, model):
    team = await (await start(limits={"stream_after_seconds": 0.05})).client().init("researcher", "writer")
    go = asyncio.Event()
    model.script(writer=replace(refuses(401), before=go))
    response = await team.open("writer", "Draft")
    go.set()
    assert "HTTP 401" in (await read(response)).error["message"]
    await assert_only_the_leader_was_told(team, model, "HTTP 401")


@pytest.mark.contract
async def test_a_turn_that_keeps_writing_is_stopped_at_its_time_limit(start, model):
    team = await (await start(limits={"turn_seconds": clock.LIMIT})).client().init("researcher", "writer")
    model.script(writer=Reply([chunk(content="Half"), 0.02] * 5000))
    response = await team.open("writer", "Draft")
    await model.called("writer")
    await clock.fly(clock.LIMIT)
    assert (await read(response)).error["error"] == "timeout"
    await model.calls[0].abandoned.wait()
    await assert_only_the_leader_was_told(team, model, "limits.turn_seconds")


@pytest.mark.contract
async def test_a_cancel_closes_the_models_stream(ada, team, model):
    model.script(writer=says("HalfHalf", after=asyncio.Event()))
    response = await team.open("writer", "Draft")
    run = response.headers["content-location"]
    await model.called("writer")
    assert (await ada.ok("GET", run))["status"] == "running"
    assert [(await ada.post(f"{run}/cancel")).status_code for _ in range(2)] == [202, 202]
    stream = await read(response)
    assert stream.error["error"] == "cancelled"
    assert (await ada.ok("GET", f"{run.rpartition('/')[0]}/{stream.run_id}"))["status"] == "interrupted"
    await model.calls[0].abandoned.wait()
    await assert_only_the_leader_was_told(team, model, "cancelled")


@pytest.mark.contract
async def test_a_queued_turn_can_be_cancelled_and_a_finished_one_cannot(start, model):
    ada = (await start(limits={"stream_after_seconds": 0.05})).client()
    team = await ada.init("writer")
    go = asyncio.Event()
    model.script(writer=[says("One", after=go), says("Three")])
    first, second, third = [await team.open("writer", task) for task in ("t1", "t2", "t3")]
    assert (await ada.ok("GET", second.headers["content-location"]))["status"] == "pending"
    await ada.post(second.headers["content-location"] + "/cancel")
    assert (await read(second)).error["error"] == "cancelled"
    go.set()
    await read(third)
    assert await team.contents("writer") == ["t1", "One", "t3", "Three"]
    assert (await ada.post(first.headers["content-location"] + "/cancel")).status_code == 409


async def test_with_no_leader_marked_all_the_others_are_told(ada, model):
    team = Team(ada, {name: await ada.new_thread() for name in (LEADER, "researcher", "writer")})
    model.script(writer=refuses(500))
    await team.refusal("writer")
    assert [len(await team.notices(member, "failure")) for member in team.threads] == [1, 1, 0]


@pytest.mark.contract
async def test_deleting_a_busy_thread_fails_its_turn_and_no_notice_brings_it_back(ada, team, model):
    go = asyncio.Event()
    model.script(writer=says("Half", after=asyncio.Event()), researcher=says("Facts", after=go))
    writing, digging = await team.open("writer"), await team.open("researcher")
    await model.called("writer")
    await ada.ok("DELETE", f"/api/threads/{team.threads['writer']}")
    assert (await read(writing)).error["error"] == "cancelled"
    go.set()
    assert (await read(digging)).status
    assert [len(await team.notices(LEADER, kind)) for kind in ("failure", "result")] == [1, 1]
    assert (await ada.get(f"/api/threads/{team.threads['writer']}/state")).status_code == 404


async def test_a_turn_whose_thread_has_vanished_does_not_succeed(team, model, database):
    go = asyncio.Event()
    model.script(writer=says("Text", after=go))
    response = await team.open("writer")
    database.sql(f"DELETE FROM thread_messages WHERE thread_id = '{team.threads['writer']}'")
    database.sql(f"DELETE FROM threads WHERE id = '{team.threads['writer']}'")
    go.set()
    assert (await read(response)).error["error"] == "thread not found"


async def test_a_superseded_attempt_stores_nothing(team, model, database):
    go = asyncio.Event()
    model.script(writer=says("Text", after=go))
    response = await team.open("writer", "Draft")
    database.sql("UPDATE turns SET attempt = 2")
    go.set()
    assert (await read(response)).error["error"] == "interrupted"
    assert (await team.contents("writer"), await team.contents(LEADER)) == (["Draft"], [])


async def test_an_answer_that_cannot_be_stored_is_a_failure_and_all_recovers_with_the_database(start, model, database):
    ada = (await start(limits={"lost_after_seconds": 0.4})).client()
    team = await ada.init("researcher", "writer")
    go = asyncio.Event()
    model.script(writer=says("HalfHalf", after=go))
    response = await team.open("writer", "Draft")
    database.sql("ALTER TABLE turns RENAME TO elsewhere")
    go.set()
    assert (await read(response)).error["error"] == "database unavailable"
    assert [(await ada.get(probe)).status_code for probe in ("/health", "/ready")] == [200, 503]
    assert (await team.refusal(LEADER))[0] == 503
    database.sql("ALTER TABLE elsewhere RENAME TO turns")
    await eventually(lambda: team.notices(LEADER, "failure"))
    await assert_only_the_leader_was_told(team, model, "Send it again")


async def test_a_failure_that_cannot_be_put_into_a_frame_still_ends_its_stream(team, model, monkeypatch):
    model.script(writer=says("Half", after=asyncio.Event()))
    response = await team.open("writer")
    monkeypatch.setattr("app.teams.turns._CANCELLED", "\ud800")
    await team.client.ok("POST", response.headers["content-location"] + "/cancel")
    assert (await read(response)).error["error"] == "internal error"
