import asyncio
import json
import signal
import socket
from contextlib import closing
from urllib.parse import urlsplit

import psutil

from app.adapters.http.application import create_app
from app.adapters.http.server import server_config
from app.settings import load_settings
from tests.support.client import eventually, read
from tests.support.scripted_model import Reply, chunk, ending, says, stalls


async def test_past_the_limit_on_requests_only_probes_and_accepted_work_are_served(start, model):
    gateway, go = await start(limits={"requests": 2}), asyncio.Event()
    team = await (ada := gateway.client()).init("researcher", "writer")
    model.script(researcher=says("Facts", after=go), writer=says("Draft", after=go))
    streams = [await team.open(name) for name in ("researcher", "writer")]
    refused = await ada.get("/api/agents")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert (await ada.get("/v1/models")).json()["error"]["type"] == "rate_limit_error"
    assert {(await gateway.client("ops").get(path)).status_code for path in ("/health", "/ready", "/metrics")} == {200}
    go.set()
    assert [(await read(stream)).text for stream in streams] == ["Facts", "Draft"]
    assert (await ada.get("/api/agents")).status_code == 200


async def test_the_socket_of_a_reader_that_never_reads_is_let_go(configure, spawn, model):
    configure(limits={"reader_stall_seconds": 0.3})
    gateway = await spawn()
    team = await gateway.client().init("writer")
    model.script(writer=Reply([*[chunk(content="x" * 100_000)] * 8, *ending()]))
    body = json.dumps(
        {"agent_type": "special", "agent_name": "writer", "new_message": "Go.", "d_agent_thread_id": team.threads}
    )
    head = (
        f"POST /api/multi-agent/run/stream HTTP/1.1\r\nauthorization: Bearer token-ada\r\ncontent-length: {len(body)}"
    )
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        reader.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 500)
        reader.connect(("127.0.0.1", urlsplit(gateway.url).port))
        reader.sendall(f"{head}\r\n\r\n{body}".encode())
        await model.called("writer")

        async def is_let_go():
            peers = [each.raddr for each in psutil.Process(gateway.process.process.pid).net_connections()]
            return reader.getsockname() not in peers

        await eventually(is_let_go)


async def test_an_idle_connection_outlasts_a_pause_of_its_client_and_does_not_delay_a_stop(configure, spawn):
    configure(limits={"reader_stall_seconds": 0.3})
    assert server_config(create_app(load_settings()), "", 0).timeout_keep_alive > 60  # As long as nginx keeps one.
    gateway = await spawn()
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(gateway.url).port)
    with closing(writer):
        for pause in (0, 0.8):
            await asyncio.sleep(pause)
            writer.write(b"GET /health HTTP/1.1\r\nhost: muster\r\n\r\n")
            assert (await reader.readuntil(b"}")).startswith(b"HTTP/1.1 200")
        gateway.process.process.terminate()
        assert await asyncio.wait_for(reader.read(), 20) == b""


async def test_a_second_ctrl_c_ends_the_grace_period_and_every_request_is_told_why(configure, spawn, model):
    configure()
    gateway = await spawn()
    team = await gateway.client().init("researcher", "writer")
    model.script(writer=says("Text", after=asyncio.Event()), researcher=stalls())
    writing, asking = await team.open("writer"), asyncio.create_task(team.refusal("researcher"))
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(gateway.url).port)
    with closing(writer):
        writer.write(b"POST /api/v1/auth/login/username HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 9\r\n\r\n")
        await asyncio.gather(model.called("researcher"), reader.readuntil(b"\r\n\r\n"))
        gateway.process.process.send_signal(signal.SIGINT)

        async def is_stopping():
            return "Shutting down" in gateway.process.log

        await eventually(is_stopping)
        assert await asyncio.wait_for(gateway.stop(signal.SIGINT), 20) == 0
        assert b'"shutting down"' in await reader.read()
    assert ((await read(writing)).error["error"], (await asking)[0]) == ("interrupted", 503)
    assert "Traceback" not in gateway.process.log
