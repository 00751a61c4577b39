"""A tool's effect happens once, whatever becomes of its turn."""

import asyncio

import pytest

from tests.support.bank import BANK, ledger
from tests.support.client import LEADER, Team, eventually, read
from tests.support.scripted_model import HANG_UP, Reply, calls, chunk, dispatches, ending, refuses, says
from tests.support.tools import results_in, uses, with_tools

pytestmark = pytest.mark.databases

CONFIG = with_tools([BANK], clerk=["bank"])
REFUND = calls("bank__refund", {"order": "A1"}, text="Refunding. ")


def stalls():
    return says("HalfHalf", after=asyncio.Event())


async def calls_made(count):
    await eventually(lambda: asyncio.sleep(0, len(ledger()) == count))


async def test_a_call_says_on_whose_behalf_it_is_made(start, model):
    ada = (await start(**CONFIG)).client()
    model.script(dispatches(clerk="Refund"), says("42"), clerk=[calls("bank__refund", {}, {}), says("Done")])
    run = await ada.start("clerk", metadata={"ticket": "17"})
    assert (await run.outcome())["metadata"] == {"ticket": "17"}
    first, second = (call["_meta"] for call in ledger())
    told = {"caller": "token:ada", "agent": "clerk", "run_id": run.id, "metadata": {"ticket": "17"}}
    assert first.items() >= {f"muster/{name}": value for name, value in told.items()}.items()
    assert first["muster/idempotency_key"] != second["muster/idempotency_key"]


@pytest.mark.parametrize("strategy", ["leader", "sequential"])
async def test_a_finished_call_is_not_made_again_after_a_kill(configure, spawn, model, strategy):
    configure(**CONFIG)
    model.script(*[dispatches(clerk="Refund"), says("42")] * (strategy == "leader"))
    model.script(clerk=[REFUND, stalls(), says("Done")])
    gateway = await spawn()
    run = await gateway.client().start("clerk", strategy=strategy)
    await run.until("turn.delta", text="Half")
    await gateway.crash()
    run.client = run.team.client = (await spawn()).client()

    done = await run.outcome()
    [turn] = [turn for turn in done["turns"] if turn["agent"] == "clerk"]
    assert (len(ledger()), results_in(model.calls_of("clerk")[-1]), done["warnings"]) == (1, ["refund is done"], [])
    assert (turn["attempt"], len(turn["tool_calls"]), run.streamed(turn)) == (2, 1, "Refunding. Done")
    assert (turn["usage"]["estimated"], turn["usage"]["total_tokens"] > 30) == (True, True)
    assert (await run.client.ok("GET", "/api/usage"))["total"]["total_tokens"] == done["usage"]["total"]["total_tokens"]
    if strategy == "leader":
        assert (await run.team.contents("clerk"))[1:] == ["Refund", "Refunding. ", "refund is done", "Done"]


async def test_a_call_in_flight_at_a_kill_is_made_again_only_where_that_is_safe(configure, spawn, model):
    configure(**CONFIG)
    tools = ("refund", "lookup", "label", "resend")
    model.script(clerk=[uses(**{f"bank__{tool}": {"stall": True} for tool in tools}), says("Done")])
    gateway = await spawn()
    run = await gateway.client().start("clerk", strategy="sequential")
    await calls_made(4)
    await gateway.crash()
    run.client = (await spawn()).client()

    done = await run.outcome()
    keys = {tool: [call["_meta"]["muster/idempotency_key"] for call in ledger(tool)] for tool in tools}
    assert [(len(keys[tool]), len(set(keys[tool]))) for tool in tools] == [(1, 1), (2, 1), (2, 1), (2, 1)]
    assert ["may have acted" in result for result in results_in(model.calls[-1])] == [True, False, False, False]
    assert done["warnings"] == ["A call of bank__refund by clerk was interrupted, and may have acted."]


async def test_a_failed_turn_leaves_its_calls_in_its_thread_and_the_leader_is_told_of_them(start, model):
    ada = (await start(**CONFIG, language="en")).client()
    model.script(dispatches(clerk="Refund"), dispatches(clerk="Refund"), says("42"))
    model.script(clerk=[REFUND, Reply(ending()), says("Done before")])
    await (await ada.start("clerk")).outcome()
    assert '- bank__refund {"order": "A1"} => refund is done' in model.calls_of("leader")[1].text
    assert (len(ledger()), "refund is done" in model.calls_of("clerk")[-1].text) == (1, True)


@pytest.mark.parametrize("way", ["run", "turn"])
async def test_a_fallback_goes_on_from_the_calls_of_its_first_backend(start, model, way):
    config = with_tools([BANK], first=["bank"], second=["bank"])
    config["agents"].append({"name": "clerk", "kind": "fallback", "backends": ["first", "second"]})
    ada = (await start(**config)).client()
    model.script(first=[REFUND, Reply([chunk(content="Half"), HANG_UP])], second=says("Done"))
    if way == "run":
        assert (await ada.run(strategy="sequential", order=["clerk"]))["final"] == "Done"
    else:
        team = await ada.init("clerk")
        assert (await team.turn("clerk")).text == "Refunding. Done"
        assert await team.contents("clerk") == ["Go.", "Refunding. ", "refund is done", "Done"]
    assert (len(ledger()), results_in(model.calls[-1])) == (1, ["refund is done"])


@pytest.mark.parametrize("end", ["cancel", "failure"])
async def test_a_single_turn_keeps_its_calls_and_shows_its_partial_text_apart(start, model, database, end):
    ada = (await start(**CONFIG)).client()
    team = await ada.init("clerk")
    model.script(clerk=[REFUND, stalls() if end == "cancel" else Reply([chunk(content="Half"), 0.05, HANG_UP])])
    response = await team.open("clerk")
    path = response.headers["content-location"]
    if end == "cancel":
        async for line in response.aiter_lines():
            if "Half" in line:
                await ada.ok("POST", f"{path}/cancel?wait=true")
    else:
        await read(response)

    assert (await ada.ok("GET", path))["partial_text"] == "Refunding. Half"
    assert await team.contents("clerk") == ["Go.", "Refunding. ", "refund is done"]
    assert "bank__refund" in (await team.notices(LEADER, "failure"))[0]
    model.script(clerk=says("Done"))
    await team.turn("clerk")
    assert ("Half" in model.calls[-1].text, database.count("run_steps")) == (False, 0)


@pytest.mark.contract("langgraph", "aegra", "deerflow")
async def test_a_remote_turn_shows_its_partial_text_too(ada, team, model):
    model.script(writer=stalls())
    response = await team.open("writer")
    path, has_cancelled = response.headers["content-location"], False
    async for line in response.aiter_lines():
        if "Half" in line and not has_cancelled:
            has_cancelled = (await ada.post(f"{path}/cancel?wait=true")).is_success
    assert (await ada.ok("GET", path))["partial_text"] == "Half"


async def test_a_single_turn_whose_process_is_killed_keeps_its_calls(configure, spawn, model):
    configure(**CONFIG, language="en")
    model.script(clerk=[REFUND, uses(bank__resend={"stall": True})])
    gateway = await spawn()
    team = await gateway.client().init("clerk")
    await team.open("clerk")
    await calls_made(2)
    await gateway.crash()

    team = Team((await spawn()).client(), team.threads)
    [notice] = await eventually(lambda: team.notices(LEADER, "failure"))
    assert notice.endswith('=> refund is done\n- bank__resend {"stall": true} => (interrupted, and may have acted)')
    model.script(clerk=refuses(400))
    await team.refusal("clerk")
    told = [message["content"] for message in model.calls[-1].messages if message["role"] == "tool"]
    assert (told[0], "may have acted" in told[1]) == ("refund is done", True)


async def test_a_cancelled_run_keeps_its_calls_and_counts_the_model_call_in_flight(start, model):
    ada = (await start(**CONFIG)).client()
    model.script(dispatches(clerk="Refund"), clerk=[REFUND, stalls()])
    run = await ada.start("clerk")
    await run.until("turn.delta", text="Half")
    usage = (await run.cancel())["usage"]
    await model.calls[-1].abandoned.wait()
    assert (await run.team.contents("clerk"))[1:] == ["Refund", "Refunding. ", "refund is done"]
    assert "bank__refund" in (await run.team.notices(LEADER, "failure"))[0]
    spent = (await ada.ok("GET", "/api/usage"))["total"]
    assert (usage["estimated"], spent["calls"], spent["total_tokens"]) == (True, 3, usage["total"]["total_tokens"])
    assert spent["total_tokens"] > 30
