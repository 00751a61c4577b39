import asyncio

import pytest

from tests.support.client import RUNS, Run, eventually
from tests.support.scripted_model import Reply, chunk, dispatches, ending, every_time, refuses, says

pytestmark = pytest.mark.databases

ASK = {"message": "Why?", "agent_names": ["writer"]}


async def test_one_key_gives_one_run_also_to_requests_that_race(gateway, ada, model):
    model.script(says("42"), says("43"))
    keyed = {"headers": {"idempotency-key": "k"}}
    answers = await asyncio.gather(*(ada.post(RUNS, json=ASK, **keyed) for _ in range(5)))
    assert {(each.status_code, each.text) for each in answers} == {(202, answers[0].text)}
    assert answers[0].headers["location"] == f"{RUNS}/{answers[0].json()['run_id']}"
    reordered = {"agent_names": ["writer"], "model": None, "message": "Why?"}
    assert (await ada.post(f"{RUNS}?wait=true", json=reordered, **keyed)).json()["final"] == "42"
    assert len(await ada.ok("POST", "/api/threads/search")) == 2

    other = await ada.post(RUNS, json=ASK | {"message": "How?"}, **keyed)
    assert (other.status_code, other.json()["error"]) == (409, "idempotency key reused")
    assert (await gateway.client("bob").post(f"{RUNS}?wait=true", json=ASK, **keyed)).json()["final"] == "43"


@pytest.mark.parametrize(
    ("reply", "fields", "status"),
    [(says("42"), {}, 200), (refuses(500), {}, 502), (dispatches(writer="A"), {"budget": {"max_calls": 1}}, 422)],
)
async def test_waiting_answers_as_a_get_does_and_a_failure_is_no_2xx(ada, model, reply, fields, status):
    model.script(reply)
    response = await ada.post(f"{RUNS}?wait=true", json=ASK | fields)
    assert (response.status_code, response.json()) == (status, await ada.ok("GET", response.headers["location"]))
    assert bool(response.json()["error"]) == bool(response.json()["detail"]) == (status != 200)


async def test_a_run_goes_on_when_its_waiting_caller_leaves(ada, model):
    go = asyncio.Event()
    model.script(says("42", after=go))
    waiting = asyncio.create_task(ada.post(f"{RUNS}?wait=true", json=ASK))
    await model.called("leader")
    waiting.cancel()
    await asyncio.wait([waiting])
    [listed] = (await ada.ok("GET", RUNS))["runs"]
    go.set()
    assert (await Run(ada, listed["run_id"]).outcome())["final"] == "42"


async def test_the_list_is_the_callers_own_newest_first_and_paged(gateway, ada, model):
    model.script(says("1"), refuses(500), says("3"))
    for message in "123":
        await (await ada.start("writer", message=message)).outcome()
    first = await ada.ok("GET", f"{RUNS}?limit=2&cursor=")
    rest = await ada.ok("GET", f"{RUNS}?limit=2&cursor={first['next_cursor']}")
    assert [[run["message"] for run in page["runs"]] for page in (first, rest)] == [["3", "2"], ["1"]]
    assert (rest["next_cursor"], rest["runs"][0]["stop_reason"]) == (None, "answered")
    assert [run["message"] for run in (await ada.ok("GET", f"{RUNS}?status=failed"))["runs"]] == ["2"]
    assert (await gateway.client("root").ok("GET", RUNS))["runs"] == []


async def test_another_callers_run_is_missing_on_every_route_and_operators_see_its_trace(gateway, ada, model):
    model.script(dispatches(writer="Draft"), says("42"), writer=refuses(500))
    run = await ada.start("writer", approve_plans=True)
    await run.until("plan.proposed")
    root = gateway.client("root")
    for method, tail in (("GET", ""), ("GET", "/events"), ("POST", "/plan"), ("POST", "/cancel"), ("DELETE", "")):
        response = await root.request(method, run.path + tail, json={"decision": "approve"})
        assert (response.status_code, response.json()["error"]) == (404, "run not found")
    assert (await root.post(RUNS, json={"message": "Why?", "thread_ids": run.team.threads})).status_code == 404
    assert (await root.ok("GET", f"/runs/{run.id}"))["status"] == "running"
    await run.decide()
    await run.outcome()
    trace = await root.ok("GET", f"/runs/{run.id}")
    assert (trace["status"], trace["owner"], trace["strategy"], trace["tasks"]) == ("ok", "token:ada", "leader", 1)
    assert [span["status"] for span in trace["span_list"]] == ["ok", "error", "ok"]


async def test_a_reader_may_begin_anywhere_and_silence_is_filled_with_heartbeats(start, model):
    ada = (await start(limits={"heartbeat_seconds": 0.05})).client()
    go = asyncio.Event()
    model.script(says("HalfHalf", after=go))
    run = await ada.start("writer")
    await run.until("turn.delta")
    [turn] = (await run.get())["turns"]
    assert (turn["status"], turn["text"], turn["partial"]) == ("running", "Half", True)
    async with ada.stream("GET", f"{run.path}/events", headers={"last-event-id": "3"}) as response:
        assert await anext(response.aiter_lines()) == ": heartbeat"
    go.set()
    await run.outcome()
    for after in range(len(run.events) + 1):
        late = Run(ada, run.id, events=run.events[:after])
        await late.outcome()
        assert late.events == run.events
    assert (await ada.get(f"{run.path}/events", headers={"last-event-id": ""})).text.startswith("id: 1\n")
    for bad in ("99", "-1", "x"):
        assert (await ada.get(f"{run.path}/events", headers={"last-event-id": bad})).status_code == 400


async def test_tokens_are_stored_in_batches_and_stay_text(ada, model):
    pieces = [f"{number}\x00\n\nevent: run.finished\r\u2028" for number in range(3000)]
    model.script(Reply([*(chunk(content=piece) for piece in pieces), *ending()]))
    run = await ada.start("writer", message="A\x00B")
    done = await run.outcome()
    assert run.streamed(done["turns"][0]) == "".join(pieces)
    assert len(run.events) < 300
    assert (await ada.ok("GET", RUNS))["runs"][0]["message"] == "A\x00B"


async def test_a_long_log_is_read_in_pages(start, model, monkeypatch):
    monkeypatch.setattr("app.runs.broker._PAGE", 4)
    names = ["a", "b"]
    ada = (await start(specialists=names)).client()
    model.script(dispatches(**dict.fromkeys(names, "Go")), says("42"), **dict.fromkeys(names, every_time(says("Ok"))))
    run = await ada.start(*names)
    await run.outcome()
    again = Run(ada, run.id)
    await again.outcome()
    assert (again.events == run.events, len(run.events) > 12) == (True, True)


async def test_past_a_limit_a_turns_text_comes_only_with_its_end(ada, model, monkeypatch):
    monkeypatch.setattr("app.teams.frames.MAX_CHARS", 3)
    heard = asyncio.Event()
    model.script(Reply([chunk(content="One"), heard, chunk(content="Two"), 0.2, chunk(content="Six"), *ending()]))
    run = await ada.start("writer")
    await run.until("turn.delta")
    heard.set()
    assert (await run.outcome())["final"] == "OneTwoSix"
    assert [delta["text"] for delta in run.of("turn.delta")] == ["One", "TwoSix"]


@pytest.mark.contract
async def test_a_cancel_closes_the_streams_and_keeps_the_text_so_far(ada, model):
    never = asyncio.Event()
    model.script(says("```agent_orchestration\n" + '[["writer", "Draft"]]\n```'), writer=says("HalfHalf", after=never))
    run = await ada.start("writer")
    await run.until("turn.delta", agent="writer")
    assert (await ada.delete(run.path)).status_code == 409
    cancelled = await run.cancel()
    assert cancelled == await run.cancel() == await run.outcome()
    assert (cancelled["status"], cancelled["final"]) == ("cancelled", None)
    assert cancelled["turns"][1].items() >= {"status": "cancelled", "text": "Half", "partial": True}.items()
    await asyncio.wait_for(model.calls_of("writer")[0].abandoned.wait(), 30)

    model.script(says("42"))
    assert (await (await ada.start(thread_ids=run.team.threads)).outcome())["final"] == "42"


async def test_a_caller_who_waits_learns_of_a_cancel(ada, model):
    model.script(says("Half", after=asyncio.Event()))
    waiting = asyncio.create_task(ada.post(f"{RUNS}?wait=true", json=ASK))
    await model.called("leader")
    await Run(ada, (await ada.ok("GET", RUNS))["runs"][0]["run_id"]).cancel()
    assert ((await waiting).status_code, (await waiting).json()["error"]) == (409, "cancelled")


async def test_a_finished_run_cannot_be_cancelled_and_is_deleted_with_its_events(ada, model, database):
    model.script(says("42"))
    run = await ada.start("writer")
    assert await run.outcome() == await run.cancel()
    assert [(await ada.delete(run.path)).status_code for _ in range(2)] == [204, 404]
    assert (database.count("run_events"), await run.team.contents("main-agent")) == (0, ["Why?", "42"])


async def test_checkpoints_hold_no_text_and_are_swept(start, model, database, monkeypatch):
    monkeypatch.setattr("app.runs.worker._SWEEP_SECONDS", 0.05)
    ada = (await start(limits={"runs_per_caller": 1})).client()
    first, go, schema = asyncio.Event(), asyncio.Event(), "dbos." if database.url else ""
    model.script(says("First", after=first), dispatches(writer="Draft"), says("42", after=go), writer=says("CANARY"))
    await ada.start("writer")
    run = await ada.start("writer")  # Only a run that is queued has a workflow.
    first.set()
    await model.called("leader", 3)
    kept = [database.sql(f"SELECT * FROM {schema}{table}") for table in ("workflow_status", "operation_outputs")]
    assert (list(map(len, kept)), "CANARY" in str(kept)) == ([1, 0], False)
    go.set()
    await run.outcome()
    await eventually(lambda: asyncio.to_thread(lambda: not database.count(f"{schema}workflow_status")))


BAD_REQUESTS = [
    ({"message": " "}, "message"),
    ({"agent_names": []}, "agent_names"),
    ({"agent_names": ["ghost"]}, "ghost"),
    ({"agent_names": ["ghost"], "strategy": "debate"}, "ghost"),
    ({"strategy": "vote"}, "leader, auto, broadcast"),
    ({"run_timeout": "inf"}, "run_timeout"),
    ({"max_rounds": 0}, "max_rounds"),
    ({"max_rounds": 51}, "limits.rounds"),
    ({"budget": {"max_calls": 0}}, "budget.max_calls"),
    ({"budget": {"calls": 3}}, "budget.calls"),
    ({"strategy": "broadcast", "approve_plans": True}, "no plan to approve"),
    ({"strategy": "debate"}, "two agents"),
    ({"strategy": "sequential", "order": "writer, ghost"}, "ghost"),
]


async def test_a_bad_request_is_a_400_that_names_its_cause_and_leaves_nothing(ada, database):
    for fields, said in BAD_REQUESTS:
        response = await ada.post(RUNS, json=ASK | fields)
        assert (response.status_code, said in response.json()["detail"]) == (400, True), response.text
    for strategy in ("leader", "broadcast"):
        response = await ada.post(RUNS, json=ASK | {"specialist_model": "ghost", "strategy": strategy})
        assert response.json()["error"] == "unknown model"
    assert [database.count(table) for table in ("runs", "threads", "traces")] == [0, 0, 0]
    assert (await ada.get(f"{RUNS}/%00")).status_code in (400, 404)
