import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from muster import __version__
from tests.support.forked import PYTHON
from tests.support.processes import MUSTER, run, started
from tests.support.scripted_model import refuses, replies, stalls
from tests.support.teams import echoes, have_ended, on_model, python, sleeper, sleepers_ids

TOOLS = ["run", "agents", "register", "status", "history", "runs"]
HELLO = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "script", "version": "1"}}
INITIALIZED = '{"jsonrpc": "2.0", "method": "notifications/initialized"}'
RUN = {"name": "run", "arguments": {"prompt": "x"}}


@asynccontextmanager
async def connected(*flags):
    """The official client, on a `muster mcp` that it has started."""
    server = StdioServerParameters(command=PYTHON[0], args=[*PYTHON[1:], MUSTER, "mcp", *flags], env=dict(os.environ))
    async with stdio_client(server, errlog=sys.__stderr__) as streams, ClientSession(*streams) as session:
        await session.initialize()
        yield session


async def reply(session, tool, **arguments):
    result = await session.call_tool(tool, arguments)
    assert not result.is_error, result
    [content] = result.content
    return json.loads(content.text)


async def failure(session, tool, **arguments):
    result = await session.call_tool(tool, arguments)
    assert result.is_error
    return [content.text for content in result.content]


async def test_the_official_client_lists_the_six_tools_and_calls_each():
    async with connected("--demo", "--history", "h.jsonl") as session:
        tools = (await session.list_tools()).tools
        assert [tool.name for tool in tools] == TOOLS
        assert (tools[0].input_schema["required"], len(tools[0].input_schema["properties"]["strategy"]["enum"])) == (
            ["prompt"],
            7,
        )
        assert await reply(session, "register", agents=echoes("own"), session_id="s") == {"registered": ["own"]}
        result = await reply(
            session, "run", prompt="文", strategy="sequential", order=["own"], session_id="s", cache=False
        )
        run_id = result["meta"]["run_id"]
        assert result["final"] == "own echo: 文"
        assert [each["name"] for each in (await reply(session, "agents"))["agents"]] == ["alpha", "beta"]
        status = {"status": "ok", "agents": ["alpha", "beta", "own"], "strategy": "debate", "runs": 1}
        assert await reply(session, "status", session_id="s") == status | {"version": __version__, "sessions": 1}
        assert [each["run_id"] for each in (await reply(session, "history", limit=5))["records"]] == [run_id]
        assert [each["run_id"] for each in (await reply(session, "runs"))["runs"]] == [run_id]
        assert len((await reply(session, "runs", run_id=run_id))["span_list"]) == 1


async def test_every_failure_is_marked_as_one_and_a_cancel_ends_its_model_call(configure, model):
    configure(agents=on_model(model, "a"))
    os.environ["DS_HISTORY_FILE"] = "not-for-mcp.jsonl"
    model.script(a=[refuses(500), replies("Paid for"), stalls()])
    async with connected() as session:
        assert await failure(session, "run") == ["error: missing prompt"]
        assert await failure(session, "runs", run_id="x") == ["error: run not found: x"]
        assert await failure(session, "fly") == ["error: unknown tool: fly"]
        assert "Unknown strategy" in (await failure(session, "run", prompt="x", strategy="duel"))[0]
        assert "run a program" in (await failure(session, "register", agents=[{"name": "b"} | python("pass")]))[0]
        assert "HTTP 500" in (await failure(session, "run", prompt="x"))[0]
        said, work = await failure(session, "run", prompt="x", rounds=2, budget={"max_calls": 1})
        assert (said.startswith("error: budget exceeded"), "Paid for" in str(json.loads(work)["partial"])) == (
            True,
            True,
        )
        assert await reply(session, "history") == {"records": [], "enabled": False}

        running = asyncio.create_task(session.call_tool("run", {"prompt": "x"}))
        call = await model.called("a", 3)
        assert (await reply(session, "runs"))["runs"][0]["status"] == "running"
        running.cancel()
        await asyncio.wait_for(call.abandoned.wait(), 30)


def request(number, method, params=None):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method} | ({"params": params} if params else {}))


async def test_piped_lines_are_all_answered_before_it_exits(configure, model):
    configure(agents=on_model(model, "a"))
    model.script(a=replies("Late"))
    lines = [request(1, "initialize", ["an array"]), request(2, "initialize", HELLO), "", "{", "[]"]
    lines += [INITIALIZED, request(3, "ping"), request(4, "fly")]
    lines += [request(5, "tools/call", RUN)]
    done = await run(sys.executable, "-m", "app.adapters.mcp", stdin="\r\n".join(lines))
    answers = list(map(json.loads, done.stdout.splitlines()))
    errors = [(answer["id"], answer["error"]["code"]) for answer in answers if "error" in answer]
    results = {answer["id"]: answer["result"] for answer in answers if "result" in answer}
    assert (done.code, done.stderr, errors) == (0, "", [(1, -32600), (None, -32700), (None, -32600), (4, -32601)])
    assert (results[2]["protocolVersion"], "tools" in results[2]["capabilities"], results[3]) == (
        "2024-11-05",
        True,
        {},
    )
    assert results[2]["serverInfo"].items() >= {"name": "deepseek-multi-agent-plugin", "version": __version__}.items()
    assert json.loads(results[5]["content"][0]["text"])["final"] == "Late"


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGINT", "both pipes closed"])
async def test_a_host_that_leaves_ends_the_runs_under_way(configure, home, ending):
    configure(agents=[{"name": "a"} | sleeper()])
    hosts_end, output = os.pipe()
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": output, "stderr": asyncio.subprocess.PIPE}
    with os.fdopen(hosts_end) as replies_pipe:
        async with started(MUSTER, "mcp", **pipes) as process:
            os.close(output)
            process.stdin.write(
                f"{request(1, 'initialize', HELLO)}\n{INITIALIZED}\n{request(2, 'tools/call', RUN)}\n".encode()
            )
            pids = await sleepers_ids(home)
            if ending.startswith("SIG"):
                process.send_signal(getattr(signal, ending))
            else:
                replies_pipe.close()
                process.stdin.close()
            assert (await process.stderr.read(), await process.wait(), await have_ended(pids)) == (b"", 0, True)
            process.stdin.close()


async def test_a_cancelled_request_is_not_waited_for_however_its_id_is_spelt(configure, model):
    configure(agents=on_model(model, "a"))
    model.script(a=stalls())
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "2"}}
    async with started(MUSTER, "mcp", stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE) as process:
        process.stdin.write(f"{request(1, 'initialize', HELLO)}\n{request(2, 'tools/call', RUN)}\n".encode())
        await model.called("a")
        answers, _ = await asyncio.wait_for(process.communicate(json.dumps(cancel).encode()), 30)
    assert (process.returncode, [json.loads(line)["id"] for line in answers.splitlines()]) == (0, [1])
