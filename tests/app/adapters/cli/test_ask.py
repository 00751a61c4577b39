import asyncio
import json
import os
import pty
import signal
import socket
from contextlib import suppress

import pytest
from aiohttp import web

from tests.support import clock
from tests.support.client import RUNS, Run
from tests.support.processes import MUSTER, run_muster, started
from tests.support.proxy import proxy_to
from tests.support.scripted_model import dispatches, refuses, says


async def test_a_pipe_gets_plain_text_whatever_the_model_writes(configure, model):
    configure()
    model.script(dispatches(writer="Draft"), says("[bold]四二\x1b[2J"), writer=says("One\x1b]0;x\x07\nTwo"))
    os.environ["PYTHONIOENCODING"] = "ascii"
    done = await run_muster("ask", "How many?", "--agents", "Writer,")
    assert (done.code, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "[main-agent] -> writer: Draft",
        "[writer] One]0;x",
        "[writer] Two",
        "[main-agent] [bold]四二[2J",
        "",
        "Answer:",
        "[bold]四二[2J",
        "",
        "Tokens: 45 (30 in, 15 out)",
    ]


async def test_a_key_in_dotenv_runs_specialists_at_once_and_a_failed_one_does_not_fail_the_job(configure, model, home):
    configure(specialists=["a", "b", "c"], on_model={"api_key": "${DEEPSEEK_API_KEY}"})
    (home / ".env").write_text("DEEPSEEK_API_KEY=from-dotenv\n")
    together = asyncio.Barrier(2)
    model.script(dispatches(a="1", b="2", c="3"), says("42"), c=refuses(500))
    model.script(a=says("Aa", after=together), b=says("Bb", after=together))
    done = await run_muster("ask", "How many?", "--json")
    job = json.loads(done.stdout)
    assert (done.code, job["status"], job["final"], job["usage"]["total"]["total_tokens"]) == (0, "succeeded", "42", 60)
    assert [(turn["text"], bool(turn["error"])) for turn in job["turns"][1:4]] == [
        ("Aa", False),
        ("Bb", False),
        ("", True),
    ]
    assert {call.headers["authorization"] for call in model.calls} == {"Bearer from-dotenv"}


async def test_without_a_key_it_names_the_variables_and_exits_1():
    done = await run_muster("ask", "Why?")
    assert (done.code, "Answer" in done.stdout) == (1, False)
    assert done.stderr.startswith("Error: No model has a key. Set one of DEEPSEEK_API_KEY, GLM_API_KEY, OPENAI_API_KEY")


@pytest.mark.parametrize(("last", "code"), [(says("42"), 0), (dispatches(writer="More"), 1)])
async def test_a_repeated_plan_is_not_run_and_the_leader_gets_a_last_call(configure, model, last, code):
    configure()
    model.script(dispatches(writer="Draft"), dispatches(writer="Draft"), last, writer=says("Text"))
    done = await run_muster("ask", "Why?", "--json")
    assert (done.code, json.loads(done.stdout)["final"]) == (code, None if code else "42")
    assert "No more tasks" in model.calls[-1].messages[-1]["content"]


async def test_so_it_does_at_the_round_limit(configure, model):
    configure()
    model.script(dispatches(writer="A"), dispatches(writer="B"), says("42"), writer=[says("Text")] * 2)
    assert (await run_muster("ask", "Why?", "--max-rounds", "2")).code == 0
    assert ["No more tasks" in call.text for call in model.calls_of("leader")] == [False, False, True]


async def test_with_a_url_the_server_runs_the_job(gateway, model):
    model.script(dispatches(writer="Draft"), says("42"), writer=says("Text"))
    job = json.loads((await run_muster("ask", "Why?", "--json", "--url", gateway.url, "--token", "token-bob")).stdout)
    assert job["final"] == "42"
    assert (await gateway.client("bob").messages(job["thread_ids"]["main-agent"]))[-1]["content"] == "42"
    refused = await run_muster("ask", "Why?", "--url", gateway.url)
    assert (refused.code, "MUSTER_TOKEN" in refused.stderr) == (1, True)


@pytest.mark.parametrize("auth", [{}, {"passwordless_login": True, "tokens": [{"name": "x", "token": "x"}]}])
async def test_without_a_token_it_uses_the_admin_token_or_a_username(start, model, auth):
    gateway = await start(auth=auth)
    model.script(says("42"))
    assert (await run_muster("ask", "Why?", "--url", gateway.url + "/")).code == 0


async def test_the_admin_token_for_this_machine_passes_no_proxy(start, model):
    gateway = await start(auth={})
    model.script(says("42"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment = os.environ | {"HTTP_PROXY": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        assert (await run_muster("ask", "Why?", "--url", gateway.url, env=environment)).code == 0


async def test_a_server_that_is_not_muster_is_one_line(stack):
    async def handler(_):
        return web.json_response({"hello": "there"})

    await (runner := web.ServerRunner(web.Server(handler))).setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    done = await run_muster("ask", "Why?", "--url", f"127.0.0.1:{runner.addresses[0][1]}")
    assert (done.code, done.stderr) == (1, "Error: The server's answer is not one of Muster's. Check --url.\n")


async def test_a_server_that_is_not_there_is_one_line():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = await run_muster("ask", "Why?", "--url", f"127.0.0.1:{closed.getsockname()[1]}")
    assert (done.code, done.stderr) == (1, "Error: The connection to the server failed (ConnectError). Check --url.\n")


@pytest.mark.parametrize(
    ("arguments", "said"), [(["你好".encode("gbk")], "encoding"), (["Why?", "--url", "127.0.0.1:99999"], "--url")]
)
async def test_so_is_an_argument_that_cannot_be_used(arguments, said):
    done = await run_muster("ask", *arguments, env=os.environ | ({"LC_ALL": "C.UTF-8"} if said == "encoding" else {}))
    assert (done.code, done.stderr.count("\n"), said in done.stderr) == (1, 1, True)


async def test_a_terminal_shows_specialists_side_by_side_as_they_write_and_ctrl_c_stops_them(configure, model):
    configure()
    never = asyncio.Event()
    model.script(dispatches(researcher="Dig", writer="Draft"))
    model.script(
        researcher=says("Digging.........", after=never), writer=says("\x1b[2JDrafting............", after=never)
    )
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    screen = b""
    async with started(MUSTER, "ask", "Why?", stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        while not (b"Digging" in screen and b"Drafting" in screen):
            screen += await asyncio.to_thread(os.read, ours, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):
            while more := await asyncio.to_thread(os.read, ours, 4096):
                screen += more
        assert await process.wait() == 130
    os.close(ours)
    assert b"\x1b[2J" not in screen
    assert b"Traceback" not in screen


async def test_each_plan_is_shown_and_takes_feedback_no_or_yes(configure, model):
    configure()
    model.script(*(dispatches(writer=task) for task in ("A\x1b[2J", "B", "C")), says("42"), writer=says("Text"))
    done = await run_muster("ask", "Why?", "--approve", stdin="\r\n改短些\r\nNo.\n Yes, please\n")
    assert (done.code, "Answer:\n42" in done.stdout) == (0, True)
    assert ("Plan 1:\n-> writer: A[2J\n" in done.stderr, "Plan 3:\n-> writer: C\n" in done.stderr) == (True, True)
    assert [call.messages[-1]["content"][-12:] for call in model.calls[1:3]] == ["er adds: 改短些", "without any."]
    assert model.calls_of("writer")[0].messages[-1]["content"].endswith("C")


async def test_a_plan_that_nobody_can_decide_cancels_its_run(gateway, ada, model):
    model.script(dispatches(writer="A"))
    done = await run_muster("ask", "Why?", "--approve", "--url", gateway.url, "--token", "token-ada")
    assert (done.code, (await ada.ok("GET", RUNS))["runs"][0]["status"]) == (1, "cancelled")


async def test_a_conversation_continues_past_another_strategy_and_within_a_budget(configure, model):
    configure()
    assert "no conversation" in (await run_muster("ask", "And?", "--continue")).stderr
    model.script(says("Blue"), says("Green"), says("Red"), writer=says("Text"))
    first = json.loads((await run_muster("ask", "What colour?", "--json")).stdout)
    assert "Answer:\nText" in (await run_muster("ask", "Hi", "--strategy", "Sequential", "--agents", "writer")).stdout
    second = await run_muster("ask", "And now?", "-c", "--max-calls", "1")
    assert (second.code, second.stderr) == (0, "Warning: The run was stopped early (budget).\n")
    assert (await run_muster("ask", "Then?", "--continue-from", first["run_id"])).code == 0
    assert [each["content"] for each in model.calls[-1].messages if each["role"] == "assistant"] == ["Blue", "Green"]


@pytest.mark.parametrize("approve", [[], ["--approve"]], ids=["while it works", "while it asks"])
async def test_ctrl_c_cancels_the_run_on_the_server(gateway, ada, model, approve):
    model.script(dispatches(writer="Draft"), writer=[] if approve else says("Half", after=asyncio.Event()))
    command = (MUSTER, "ask", "Why?", "--url", gateway.url, "--token", "token-ada")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    async with started(*command, *approve, **pipes) as asking:
        await (asking.stderr.readuntil(b"Run this plan?") if approve else model.called("writer"))
        asking.send_signal(signal.SIGINT)
        assert (await asking.wait(), b"Traceback" in (await asking.communicate())[1]) == (130, False)
    assert (await ada.ok("GET", RUNS))["runs"][0]["status"] == "cancelled"


async def test_it_follows_a_run_through_a_crash_of_the_server(configure, spawn, stack, model):
    configure()
    doomed = await spawn()
    proxy = await stack.enter_async_context(proxy_to(doomed.url))
    model.script(says("One\nTwo\n", after=asyncio.Event()), says("Three"))
    command = (MUSTER, "ask", "Why?", "--url", proxy.url, "--token", "token-ada")
    async with started(*command, stdout=asyncio.subprocess.PIPE) as asking:
        await asking.stdout.readuntil(b"One")
        await doomed.crash()
        proxy.aim_at((await spawn()).url)
        rest = (await asking.communicate())[0].decode()
    assert (asking.returncode, "One" in rest) == (0, False)
    assert "(interrupted, and starting again)\n[main-agent] Three\n\nAnswer:\nThree" in rest


async def test_a_server_fails_the_run_of_a_command_that_was_killed(start, configure, model):
    configure()
    model.script(says("Half", after=asyncio.Event()))
    async with started(MUSTER, "ask", "Why?", stdout=asyncio.subprocess.DEVNULL):
        await model.called("leader")
    clock.advance(clock.LIMIT)
    gateway = await start(auth={"tokens": [{"name": "admin", "token": "t"}]})
    admin = gateway.client(token="t")
    done = await Run(admin, (await admin.ok("GET", RUNS))["runs"][0]["run_id"]).outcome()
    assert (done["status"], done["error"]) == ("failed", "interrupted")


async def test_so_does_the_next_command_which_can_then_continue_its_conversation(configure, model):
    configure()
    model.script(says("Half", after=asyncio.Event()), says("42"))
    async with started(MUSTER, "ask", "Why?", stdout=asyncio.subprocess.PIPE):
        await model.called("leader")
    clock.advance(clock.LIMIT)
    assert "Answer:\n42" in (await run_muster("ask", "Well?", "-c")).stdout
