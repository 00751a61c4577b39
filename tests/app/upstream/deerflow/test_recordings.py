"""DeerFlow's recorded streams, replayed."""

import httpx
import pytest

from tests.support import clock
from tests.support.client import LEADER, eventually

ANSWER = "调研完成：样本共 1,024 份。\n结论：支持率稳定 ✅"


@pytest.fixture(params=["2026-05", "2026-08"])
async def deerflow(request, replay):
    return await replay(request.param)


@pytest.fixture
async def team(deerflow, start):
    return await (await start()).client().init("researcher", "writer")


async def test_frames_pass_unchanged_and_the_title_is_no_part_of_the_answer(deerflow, team):
    deerflow.next_run("specialist-chinese")
    stream = await team.turn("writer", "写", model="second")
    assert (
        stream.body
        == deerflow.stream("specialist-chinese").decode() + 'data: {"status":"子智能体writer完成写工作"}\n\n'
    )
    assert await team.contents(LEADER) == [f"子智能体 writer 完成 写 工作, 交付内容为: {ANSWER}"]
    [run] = deerflow.bodies("/runs/stream")
    assert (run["context"], run["config"]) == ({"model_name": "second"}, {"recursion_limit": 1000})
    assert deerflow.agents["service"][run["assistant_id"]]["soul"] == "I am writer."


@pytest.mark.parametrize(("recording", "cancels"), [("leader-fenced-dispatch", 0), ("unknown-tool-call.values", 1)])
async def test_a_leader_has_the_skill_in_its_soul_and_dispatches(deerflow, team, recording, cancels):
    deerflow.next_run(recording)
    assert (await team.turn(LEADER)).last == {"status": [["researcher", "收集资料"]]}
    [leader] = deerflow.agents["service"].values()
    assert ("```agent_orchestration" in leader["soul"], leader["skills"]) == (True, ["agent_orchestration"])
    assert len(deerflow.bodies("/cancel")) == cancels


@pytest.mark.parametrize(
    ("recording", "status", "cause"),
    [
        ("model-failure", "success", "scripted failure"),
        ("model-cut-midstream", "success", "The model call failed"),
        ("recursion-limit", "error", "Recursion limit"),
        ("unknown-agent", "error", "Agent directory not found"),
        ("cancelled", "interrupted", "has stopped this turn"),
    ],
)
async def test_a_failure_is_one_error_frame_without_the_servers_paths(deerflow, team, recording, status, cause):
    deerflow.next_run(recording, status)
    message = (await team.turn("writer")).error["message"]
    assert (cause in message, "DEERFLOW_HOME" in message) == (True, False)
    [notice] = await team.contents(LEADER)
    assert message in notice


async def test_a_run_that_a_restart_has_wiped_is_a_failure(deerflow, team):
    deerflow.next_run("cancelled")
    deerflow.router["get_run"].side_effect = [httpx.Response(404, json={"detail": "Run 1 not found"})]
    assert "restarted" in (await team.turn("writer")).error["message"]


async def test_one_failed_call_after_the_run_does_not_lose_its_answer(deerflow, team):
    def fail_once_after_the_run(route, failure):
        usual, failures = route.side_effect, [failure]
        route.side_effect = lambda request, thread: (
            failures.pop() if failures and deerflow.bodies("/runs/stream") else usual(request, thread)
        )

    fail_once_after_the_run(deerflow.router["get_run"], httpx.Response(500, json={"detail": "Locked"}))
    fail_once_after_the_run(deerflow.router["get_state"], httpx.Response(502, html="<html>"))
    deerflow.next_run("specialist-chinese")
    assert (await team.turn("writer")).status
    assert (await team.contents(LEADER))[0].endswith(ANSWER)


@pytest.mark.parametrize(
    ("status", "said"),
    [(400, "无法读取/srv/private/key.pem"), (400, r"No C:\private\x at 10.0.0.5"), (500, 'Refused for user "private"')],
)
async def test_a_refusal_shows_no_path_or_address(deerflow, team, status, said):
    deerflow.router["models"].side_effect = [httpx.Response(status, json={"detail": said})]
    detail = (await team.client.get("/api/models")).json()["detail"]
    assert (f"HTTP {status}" in detail, "private" in detail, "10.0" in detail) == (True, False, False)


async def test_a_question_is_no_failure(deerflow, team):
    deerflow.next_run("clarification")
    assert (await team.turn("writer")).last == {"status": "子智能体writer就Go.工作提问", "question": "哪个地区？"}


async def test_reading_a_skill_stops_a_specialist_but_not_the_leader_whose_skill_it_is(deerflow, team):
    stopping = {"skill_stop_names": ["agent_orchestration"]}
    deerflow.next_run("skill-read.values")
    deerflow.next_run("skill-read.values")
    stopped = await team.turn("writer", **stopping)
    assert (stopped.last["stopped_on"], "收集资料" in stopped.body) == ("agent_orchestration", False)
    assert (await team.turn(LEADER, **stopping)).last == {"status": [["researcher", "收集资料"]]}
    assert len(deerflow.bodies("/cancel")) == 1


async def test_a_tool_that_ends_the_run_gives_the_answer(deerflow, team):
    deerflow.next_run("config-tool-return-direct")
    await team.turn("writer")
    assert (await team.contents(LEADER))[0].endswith("交付内容为: recorded")


async def test_after_a_gap_the_run_is_joined_at_its_latest_event(replay, start):
    deerflow = await replay("2026-08")
    team = await (await start()).client().init("writer")
    whole = deerflow.stream("specialist-chinese")
    deerflow.next_run("gap", rest=whole[whole.rindex(b"event: values") :])
    stream = await team.turn("writer")
    assert (stream.status, stream.names.count("gap")) == ("子智能体writer完成Go.工作", 1)
    assert deerflow.router["join"].calls.last.request.headers["last-event-id"] == "1798218618841-1240"
    assert (await team.contents(LEADER))[0].endswith(ANSWER)


async def test_a_write_before_the_first_run_is_held_in_place_and_reads_back_as_written(deerflow, team):
    await team.client.write(team.threads["writer"], {"type": "human", "content": "Note", "name": "ada"})
    assert [message["name"] for message in deerflow.messages[team.threads["writer"]]] == ["summary"] * 2
    assert [message["name"] for message in await team.messages("writer")] == [None, "ada"]


async def test_a_write_that_is_echoed_and_not_stored_travels_in_the_next_run_once(deerflow, start):
    deerflow.stores_writes = False
    team = await (await start()).client().init("writer")
    for recording in ("specialist-chinese", "leader-fenced-dispatch", "clarification"):
        deerflow.next_run(recording)
    await team.turn("writer")
    assert len(await team.notices(LEADER, "result")) == 1
    await team.turn(LEADER, "Well?", agent_type="special")
    await team.turn(LEADER, "Again", agent_type="special")
    _, [first], [second] = (run["input"]["messages"] for run in deerflow.bodies("/runs/stream"))
    assert first["content"].startswith("团队简报")
    assert first["content"].endswith(f"{ANSWER}\n\nWell?")
    assert second["content"] == "Again"


async def test_a_write_or_a_run_that_meets_a_busy_thread_is_tried_again(deerflow, team):
    for name in ("write_state", "start_run"):
        route, busy = deerflow.router[name], [deerflow.recorded("error-409-thread-busy")]

        def busy_once(request, thread, busy=busy, usual=route.side_effect):
            return busy.pop() if busy else usual(request, thread)

        route.side_effect = busy_once
    deerflow.next_run("specialist-chinese")
    assert (await team.turn("writer")).status

    async def heard():
        return all(len(deerflow.messages[team.threads[name]]) == 2 for name in (LEADER, "researcher"))

    await clock.fly(5)  # A write that has failed is tried again after a pause.
    await eventually(heard)
    assert len(deerflow.bodies("/runs/stream")) == 2


async def test_with_the_agents_api_off_init_names_the_setting(deerflow, start):
    deerflow.router["get_agent"].side_effect = lambda request, name: deerflow.recorded("error-403-agents-api-off")
    response = await (await start()).client().post("/api/multi-agent/init", json={"agent_names": ["writer"]})
    assert (response.status_code, "agents_api.enabled" in response.text) == (502, True)
