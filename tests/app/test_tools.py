"""Specialists with the tools of real MCP servers."""

import asyncio
import os
import signal
from urllib.parse import urlsplit

import pytest

import muster.tools.connection  # noqa: F401  Or its import would count against the short timeouts here.
from app.settings import load_settings
from muster.exceptions import ConfigError
from tests.support import clock
from tests.support.bare_tool_server import BARE_SHOP
from tests.support.processes import run_muster, serving
from tests.support.scripted_model import Reply, calls, dispatches, ending, says, tool_call
from tests.support.teams import have_ended
from tests.support.tools import SERVER, SHOP, offered_in, results_in, uses, with_tools


@pytest.fixture
async def clerk(start, model):
    """Gives a function that has a specialist make these replies, and returns the results of each."""

    async def with_config(servers=(BARE_SHOP,), tools=("shop",), **sections):
        team = await (await start(**with_tools(servers, clerk=list(tools)) | sections)).client().init("clerk")

        async def turn(*replies):
            model.script(clerk=[*replies, says("Done")])
            assert (await team.turn("clerk")).text == "Done"
            return [results_in(call) for call in model.calls[len(model.calls) - len(replies) :]]

        return turn

    return with_config


async def test_a_specialist_answers_from_a_result_and_another_agent_is_denied_that_tool(start, model, home):
    ada = (await start(**with_tools(clerk=["shop"], guest=["shop.stock"], writer=[]))).client()
    team = await ada.init("clerk", "guest", "writer")
    model.script(clerk=calls("shop__stock", {"item": "rye"}))
    model.script_by_rule(clerk=lambda call: says(f"I found: {results_in(call)[0]}"))
    stream = await team.turn("clerk")
    assert stream.text == "I found: 21 rye in stock"
    [result] = [message for message, _ in stream.data_of("messages") if message["type"] == "tool"]
    assert result.items() >= {"name": "shop__stock", "content": "21 rye in stock", "status": "success"}.items()
    assert result in await team.messages("clerk")

    [till] = [name for name in offered_in(model.calls[0]) if "till" in name]
    for name, offered in (("guest", ["shop__stock"]), ("writer", [])):
        model.script(**{name: [calls(till, {}), says("I may not")]})
        await team.turn(name)
        assert offered_in(model.calls[-1]) == offered
        assert "Error: there is no such tool" in model.calls[-1].text
    assert not (home / "till-opened").exists()
    model.script(clerk=[calls(till, {}), says("Open")])
    await team.turn("clerk")
    assert (home / "till-opened").exists()


async def test_calls_run_at_the_same_time(clerk):
    assert await (await clerk([SHOP]))(calls("shop__meet", {}, {})) == [["Met", "Met"]]


async def test_what_goes_wrong_with_a_call_goes_back_to_the_model(clerk):
    turn = await clerk([SHOP | {"env": {"SHOP_KEY": "canary-key"}}], limits={"tool_result_chars": 300, "tool_calls": 5})
    [arguments, [refused, long, picture]] = await turn(
        calls("shop__stock", '{"item": ', "[1]", {"item": 3}, '{"item": "a", "item": "b"}', {"item": "a"}, {}),
        uses(shop__refuse={}, shop__ramble={"length": 100_000}, shop__picture=""),
    )
    expected = ["not JSON", "no JSON object", "valid string", "twice", "7 a in stock", "5 at most"]
    assert [words in result for words, result in zip(expected, arguments, strict=True)] == [True] * 6, arguments
    assert refused.startswith("Error: ")
    assert refused.endswith("The key *** is not valid")
    assert long == "x" * 300 + "\n[Cut here: the whole has 100000 characters.]"
    assert picture.startswith('[The tool returned the file "picture.png". It is damaged')


async def test_a_call_that_outlasts_its_timeout_fails_alone(start, model):
    ada = (await start(**with_tools([BARE_SHOP | {"timeout": clock.LIMIT}], clerk=["shop"]))).client()
    model.script(clerk=[uses(shop__stall={}, shop__stock={"item": "a"}), says("Done")])
    run = await ada.start("clerk", strategy="broadcast")
    await run.until("tool.finished")
    clock.advance(clock.LIMIT)
    assert (await run.outcome())["final"] == "Done"
    late, stock = results_in(model.calls[-1])
    assert (late.startswith("Error: There was no result within 20 s"), stock) == (True, "7 a in stock")


async def test_at_the_cap_on_rounds_the_model_is_told_to_answer(start, model):
    team = (
        await (await start(**with_tools([BARE_SHOP], clerk=["shop"]), limits={"tool_rounds": 2})).client().init("clerk")
    )
    again = calls("shop__stock", {"item": "a"})
    model.script(clerk=[again, again, says("Enough"), again, again, again])
    assert (await team.turn("clerk")).text == "Enough"
    assert ["no more tools" in call.text for call in model.calls] == [False, False, True]
    assert "2 rounds" in (await team.turn("clerk")).error["message"]


async def test_results_that_outgrow_the_window_are_shortened(clerk, model):
    turn = await clerk(tools=["shop.ramble"], on_model={"context_tokens": 4000})
    [results] = await turn(calls("shop__ramble", {"length": 15_000}, {"length": 5}, {"length": 15_000}))
    assert ["cut to fit" in result for result in results] == [True, False, True]
    assert len(model.calls[-1].text) < 12_000


async def test_so_are_arguments(clerk, model):
    turn = await clerk(tools=["shop.about"], on_model={"context_tokens": 4000})
    await turn(*[calls("shop__about", {"text": 'a "b" ' * 1500})] * 4)
    assert len(str(model.calls[-1].body)) < 4000 * 3


async def test_a_call_in_which_the_reply_was_cut_off_is_not_made(clerk):
    cut_off = Reply([tool_call(0, "shop__stock", {"item": "a"}), tool_call(1, "shop__die", ""), *ending("length")])
    [[whole, cut]] = await (await clerk())(cut_off)
    assert (whole, "cut off" in cut) == ("7 a in stock", True)


@pytest.mark.parametrize("strategy", ["leader", "sequential"])
async def test_a_spent_budget_ends_the_rounds(start, model, strategy):
    ada = (await start(**with_tools([BARE_SHOP], clerk=["shop"]))).client()
    model.script(*[dispatches(clerk="Count"), says("Answer")] * (strategy == "leader"))
    model.script_by_rule(clerk=lambda call: says("7") if "no more" in call.text else uses(shop__stock={"item": "a"}))
    await (await ada.start("clerk", strategy=strategy, budget={"max_tokens": 60})).outcome()
    assert len(model.calls_of("clerk")) == {"leader": 3, "sequential": 5}[strategy]


async def test_a_server_that_hangs_is_replaced_also_while_turns_overlap(start, model):
    config = with_tools([BARE_SHOP | {"role": "user"}], clerk=["shop"])
    ada = (await start(**config, limits={"tool_seconds": clock.LIMIT})).client()
    model.script(clerk=[uses(shop__about={}), says("Done")])
    await (await ada.init("clerk")).turn("clerk")
    os.kill(pid := int(results_in(model.calls[-1])[0].split()[0]), signal.SIGSTOP)
    first = asyncio.create_task(ada.get("/api/tools"))
    await clock.hurried(asyncio.sleep(clock.LIMIT / 2))
    await clock.hurried(asyncio.gather(first, ada.get("/api/tools")))
    await clock.hurried(have_ended([pid]))
    assert (await ada.ok("GET", "/api/tools"))["servers"][0]["error"] is None


async def test_a_dead_server_fails_only_its_own_calls_and_is_started_again(clerk):
    turn = await clerk([BARE_SHOP, BARE_SHOP | {"name": "depot"}], ["shop", "depot.about"])
    before, during, after = await turn(
        uses(shop__about={}, depot__about={}),
        uses(shop__die={}, depot__about={}),
        uses(shop__about={}, depot__about={}),
    )
    assert during[0] == "Error: The tool server shop gave no result: the connection closed."
    assert before[1] == during[1] == after[1]
    first, second = (int(results[0].split()[0]) for results in (before, after))
    assert first != second

    os.kill(second, signal.SIGKILL)
    await have_ended([second])
    assert await turn(uses(shop__stock={"item": "a"})) == [["7 a in stock"]]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ({"command": "no-such-program"}, "was not found"),
        ({"command": SERVER[0], "args": ["-c", "pass"]}, "closed"),
        ({"command": SERVER[0], "args": ["-c", "import sys; sys.stdin.read()"]}, "in time"),
    ],
)
async def test_the_model_is_told_of_a_server_that_cannot_start(clerk, model, broken, cause):
    turn = await clerk([{"name": "shop"} | broken], limits={"tool_seconds": clock.LIMIT})
    await (clock.hurried(turn()) if cause == "in time" else turn())
    system = model.calls[0].messages[0]["content"]
    assert ("The tool server shop cannot be used" in system, cause in system) == (True, True), system


async def test_a_server_gets_none_of_our_keys_and_stops_with_ours(configure, spawn, model):
    configure(**with_tools([BARE_SHOP | {"env": {"GIVEN": 1}}], clerk=["shop"]))
    os.environ["OPENAI_API_KEY"] = "sk-ours"
    gateway = await spawn()
    model.script(clerk=[uses(shop__about={}), says("Done")])
    await (await gateway.client().init("clerk")).turn("clerk")
    pid, *names = results_in(model.calls[-1])[0].split()
    assert ("GIVEN" in names, "OPENAI_API_KEY" in names) == (True, False)
    await gateway.stop(signal.SIGTERM)
    await have_ended([int(pid)])
    assert "Traceback" not in gateway.process.log


async def test_a_server_on_streamable_http_gets_its_headers_and_may_restart(clerk, model, caplog):
    stock = uses(shop__stock={"item": "a"})
    async with serving(*SERVER) as first:
        entry = {"name": "shop", "url": f"{first.url}/mcp", "headers": {"Authorization": "Bearer shop-secret"}}
        turn = await clerk([entry, entry | {"name": "locked", "headers": {}}], ["shop", "locked"])
        assert await turn(stock) == [["7 a in stock"]]
        assert "server locked cannot be used" in model.calls[0].text
    await turn()
    assert "server shop cannot be used" in model.calls[-1].text
    async with serving(*SERVER, "--port", str(urlsplit(first.url).port)):
        clock.advance(1)  # The pause before a server that failed is tried again.
        assert await turn(stock) == [["7 a in stock"]]
    assert "shop-secret" not in caplog.text


@pytest.mark.parametrize("strategy", ["leader", "sequential"])
async def test_a_run_tells_of_each_call(start, model, strategy):
    ada = (await start(**with_tools([BARE_SHOP], clerk=["shop"]))).client()
    model.script(*[dispatches(clerk="Count"), says("Answer")] * (strategy == "leader"))
    model.script(clerk=[uses(shop__stock={"item": "rye"}), uses(shop__stock={}), says("21")])
    run = await ada.start("clerk", strategy=strategy)
    turns = (await run.outcome())["turns"]
    told = [(event["type"], event["agent"], event["call"]) for event in run.events if "call" in event]
    assert told == [(f"tool.{word}", "clerk", call) for call in (1, 2) for word in ("started", "finished")]
    [good, bad] = [call for turn in turns for call in turn["tool_calls"]]
    assert good == {"tool": "shop__stock", "arguments": '{"item": "rye"}', "result": "21 rye in stock", "failed": False}
    assert bad["failed"]


async def test_cancelling_a_run_does_not_wait_for_its_tool(start, model):
    ada = (await start(**with_tools([BARE_SHOP], clerk=["shop"]))).client()
    model.script(dispatches(clerk="Wait"), clerk=uses(shop__stall={}))
    run = await ada.start("clerk")
    await run.until("tool.started")
    assert (await run.cancel())["turns"][-1]["tool_calls"][0]["result"] is None


async def test_ask_shows_the_calls(configure, model):
    configure(**with_tools([BARE_SHOP], clerk=["shop"]))
    model.script(dispatches(clerk="Count"), says("Answer"), clerk=[uses(shop__stock={"item": "rye"}), says("21")])
    done = await run_muster("ask", "How many?")
    assert ('[clerk] shop__stock {"item": "rye"} => 21 rye in stock' in done.stdout, done.stderr) == (True, "")


@pytest.mark.contract("langgraph", "aegra")
async def test_our_graph_has_the_tools_of_its_own_config(start, model):
    ada = (await start(**with_tools(clerk=["shop.stock"]))).client()
    model.script(dispatches(clerk="Count"), says("Answer"), clerk=[uses(shop__stock={"item": "rye"}), says("21")])
    [call] = (await (await ada.start("clerk")).outcome())["turns"][1]["tool_calls"]
    assert (call["tool"], call["result"]) == ("shop__stock", "21 rye in stock")


async def test_a_created_agent_gets_only_the_servers_that_are_open_to_its_creators_role(start, model):
    gateway = await start(**with_tools([BARE_SHOP | {"role": "user"}, BARE_SHOP | {"name": "vault"}]))
    ada, root = gateway.client(), gateway.client("root")
    [shop] = (await ada.ok("GET", "/api/tools"))["servers"]
    assert {"name": "shop.stock", "description": "About stock."} in shop["tools"]
    agent = {"name": "clerk", "soul": "I am clerk."}
    for tools, status in ((["vault.stock"], 403), (["cellar"], 400), (["shop."], 400), (["Shop.stock"], 201)):
        assert (await ada.post("/api/agents", json=agent | {"tools": tools})).status_code == status
    assert (await ada.put("/api/agents/clerk", json={"tools": ["shop", "VAULT"]})).status_code == 403
    assert (await root.ok("POST", "/api/agents", agent | {"tools": ["vault"]}))["tools"] == ["vault"]
    model.script(clerk=says("Done"))
    await (await ada.init("clerk")).turn("clerk")
    assert offered_in(model.calls[0]) == ["shop__stock"]


async def test_an_agent_with_tools_does_not_answer_on_a_model_that_takes_none(start):
    team = (
        await (await start(**with_tools([BARE_SHOP], clerk=["shop"]), on_model={"tool_calls": False}))
        .client()
        .init("clerk")
    )
    status, body = await team.refusal("clerk")
    assert (status, "takes no tools" in body["detail"]) == (502, True)


@pytest.mark.parametrize(
    ("servers", "tools", "said"),
    [
        ([BARE_SHOP], ["shpo"], "agents: Unknown tools: 'shpo'"),
        ([BARE_SHOP, BARE_SHOP], [], "tool_servers: Two tool servers"),
        ([{"name": "shop"}], [], "either a `command` or a `url`"),
        ([BARE_SHOP | {"headers": {"a": "b"}}], [], "`headers` does not go with `command`"),
    ],
)
async def test_a_wrong_config_stops_start_up(configure, servers, tools, said):
    configure(**with_tools(servers, clerk=tools))
    with pytest.raises(ConfigError, match=said):
        load_settings()


async def test_the_doctor_starts_each_server_and_looks_for_the_listed_tools(configure):
    servers = [BARE_SHOP, BARE_SHOP | {"name": "depot"}, {"name": "gone", "command": "no-such-program"}]
    configure(**with_tools(servers, clerk=["shop", "depot.stok"]), on_model={"api_key": "${UNSET}"}, models=[])
    report = " ".join((await run_muster("doctor")).stdout.split())
    for said in ("ok tools shop stock,", "FAIL tools depot agent clerk lists stok", "FAIL tools gone"):
        assert said in report.replace(":", "")
