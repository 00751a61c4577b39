"""The log of a real server process."""

import asyncio
import json
import os
import re
import signal

import pytest

from tests.conftest import KEY
from tests.support.client import LEADER, RUNS, Client, eventually
from tests.support.processes import MUSTER, started
from tests.support.scripted_model import dispatches, refuses, says


async def lines_of(gateway):
    await gateway.stop(signal.SIGTERM)
    await eventually(lambda: asyncio.sleep(0, "Finished server process" in gateway.process.log))
    return gateway.process.log.splitlines()


async def test_each_request_turn_and_run_has_one_line_with_its_ids_and_no_prompt(configure, spawn, model):
    configure(logging={"format": "JSON"})
    gateway = await spawn()
    ada = gateway.client()
    model.script(dispatches(writer="<task>"), says("<answer>"), writer=[refuses(401, f"Bad key {KEY}"), says("<text>")])
    asked = {"message": "<question>", "agent_names": ["writer"]}
    job = (await ada.post(f"{RUNS}?wait=true", json=asked, headers={"x-request-id": "mine-1"})).json()
    response = await (await ada.init("writer")).open("writer", "<task>")
    await response.aread()
    await ada.get("/health")
    lines = [json.loads(line) for line in await lines_of(gateway)]

    def of(message, *fields):
        return [[line.get(field) for field in fields] for line in lines if line["message"] == message]

    run_id, request_id = job["run_id"], response.headers["x-request-id"]
    turn_id = response.headers["content-location"].rpartition("/")[2]
    assert of("run", "run", "outcome", "caller") == [[run_id, "succeeded", "token:ada"]]
    assert of("turn", "agent", "outcome", "turn", "run", "caller") == [
        [LEADER, "succeeded", f"{run_id}-1", run_id, "token:ada"],
        ["writer", "failed", f"{run_id}-2", run_id, "token:ada"],
        [LEADER, "succeeded", f"{run_id}-3", run_id, "token:ada"],
        ["writer", "succeeded", turn_id, None, "token:ada"],
    ]
    assert of("turn", "request", "tokens")[-1] == [request_id, 15]
    first, _, last = of("request", "path", "status", "request", "caller", "run", "turn")
    assert first == [RUNS, 200, "mine-1", "token:ada", run_id, None]
    assert last == ["/api/multi-agent/run/stream", 200, request_id, "token:ada", None, turn_id]
    assert not re.search(rf"<\w+>|{KEY}|token-ada", gateway.process.log)


@pytest.mark.parametrize("form", ["text", "json"])
async def test_no_text_forges_a_line_or_shows_a_secret_also_with_prompts_on(configure, spawn, form):
    configure(agents=[{"name": "echo"}], logging={"format": form, "prompts": True}, auth={"passwordless_login": True})
    gateway, hostile = await spawn(), "\nFORGED \x1b[2J\u2028\x85\u202e\r sk-hidden"
    login = await gateway.client(None).ok("POST", "/api/v1/auth/login/username", {"username": f"a{hostile}"})
    client = gateway.client(token=login["access_token"])
    await client.run(f"<question>{hostile}")
    answer = await client.get("/%0AFORGED%1b?token=hidden", headers={"x-request-id": 'a" FORGED'})
    assert re.fullmatch(r"[0-9a-f]{16}", answer.headers["x-request-id"])
    lines = await lines_of(gateway)
    assert [line for line in lines if not re.match(r'(\{"time": ")?20\d\d-', line) or not line.isprintable()] == []
    assert (gateway.process.log.count("<question>"), "hidden" in gateway.process.log) == (2, False)


async def test_a_log_that_nobody_reads_holds_up_neither_requests_nor_the_exit(configure):
    configure()
    reading, writing = os.pipe()
    os.environ.pop("PYTHONUNBUFFERED", None)
    async with started(MUSTER, "serve", "--port", "0", stderr=writing) as server:
        os.close(writing)
        said = b""
        while not (address := re.search(rb"running on (http://\S+)", said)):
            said += await asyncio.to_thread(os.read, reading, 4096)
        async with Client(address[1].decode()) as client:
            # Each line spells these out, which makes twice what a pipe holds.
            assert {(await client.get(f"/{'%01' * 300}")).status_code for _ in range(70)} == {401}
        server.terminate()
        assert await server.wait() == 0
    assert b"\\u0001" * 290 in os.read(reading, 2**16)
    os.close(reading)
