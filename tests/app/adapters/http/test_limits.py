"""Past a limit, a request is refused at once and by its cause, and costs the server little."""

import asyncio
import itertools
import json
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.capped import capped
from tests.support.client import RUNS
from tests.support.logins import LOGIN

INIT, TURN, THREADS = "/api/multi-agent/init", "/api/multi-agent/run/stream", "/api/threads"
MIB = 2**20
POST = f"POST {THREADS} HTTP/1.1\r\nauthorization: Bearer token-ada\r\n".encode()
CHUNKED = POST + b"transfer-encoding: chunked\r\n\r\n"


async def exchange(gateway, first, again=b""):
    """All that the server says until it hangs up, to a client that sends `first` and then `again` without end."""
    loop, heard = asyncio.get_running_loop(), b""

    async def talk():
        with suppress(ConnectionError):
            for piece in itertools.chain([first], itertools.repeat(again) if again else ()):
                await loop.sock_sendall(connection, piece)
                await asyncio.sleep(0.001)

    with socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port)) as connection:
        connection.setblocking(False)
        talking = asyncio.create_task(talk())
        with suppress(ConnectionError):
            while news := await loop.sock_recv(connection, MIB):
                heard += news
        talking.cancel()
        await asyncio.wait([talking])
    return heard.decode()


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


async def test_past_each_limit_the_refusal_is_clear_within_a_cap_on_memory_and_time(configure, spawn):
    names = [f"s{number}" for number in range(256)]
    configure(specialists=names)
    gateway = await spawn()
    ada = gateway.client()

    async def chunks():
        for _ in range(9):
            yield b" " * MIB

    refused = [
        (THREADS, b" " * (8 * MIB + 1), 413, "limits.body_bytes"),
        (THREADS, chunks(), 413, "limits.body_bytes"),
        (LOGIN, b" " * MIB, 413, "65536 bytes"),
        (INIT, b'{"agent_names": [' + b"1," * (4 * MIB - 20) + b"1]}", 413, "100000 JSON values"),
        (THREADS, b"[" * 8 * MIB, 413, "100000 JSON values"),
        (THREADS, b'"' + b'\\"' * MIB, 400, "not JSON"),
        (THREADS, b"[" * 50_000 + b"]" * 50_000, 400, "not JSON"),
        (THREADS, b'{"a":' * 50_000 + b"1" + b"}" * 50_000, 400, "not JSON"),
        (THREADS, {"metadata": nested(64)}, 400, "more than 64 levels"),
        (THREADS, b'{"metadata": {"a": ' + b"9" * MIB + b"}}", 400, "number"),
        (f"{THREADS}/search", {"limit": "9" * MIB}, 400, "limit"),
        (TURN, {"d_agent_thread_id": {"k" * MIB: "a"}}, 400, "at most 256 characters"),
        (INIT, {"agent_names": names}, 400, "at most 256 agents"),
        (RUNS, {"agent_names": names, "message": "Go."}, 400, "at most 256 agents"),
        (RUNS, {"agent_names": [*names, "a"], "message": "Go.", "strategy": "broadcast"}, 400, "at most 256 agents"),
        (
            TURN,
            {"d_agent_thread_id": {name: name for name in (*names, "a")}, "agent_name": "a", "new_message": "Go."},
            400,
            "at most 256 agents",
        ),
    ]
    endless = [
        (b"GET /", b"a" * 4096),
        (b"GET /health HTTP/1.1\r\na: ", b"a" * 4096),
        (b"GET /health HTTP/1.1\r\n", b"a: b\r\n" * 1024),
        (b"GET /health HTTP/1.1\r\na: " + b"a" * 70_000 + b"\r\n\r\n", b""),
        (CHUNKED + b"0\r\n", b"a: b\r\n" * 1024),
    ]
    async with capped(gateway.process.process.pid, megabytes=192):
        for path, body, status, cause in refused:
            answer = await ada.post(path, **{"json" if isinstance(body, dict) else "content": body})
            assert (answer.status_code, cause in answer.text, len(answer.text) < 1000) == (status, True, True), cause
        for first, again in endless:
            assert "request head too large" in await exchange(gateway, first, again), first[:40]
        assert "limits.body_bytes" in await exchange(
            gateway, POST + b"connection: close\r\ncontent-length: " + b"0" * 5000 + b"9" * 18 + b"\r\n\r\n"
        )
        assert (await exchange(gateway, b"", b"GET /health HTTP/1.1\r\n\r\n" * 1000)).count("200 OK") < 100

        within = {"deep": nested(62), "commas": "[{," * MIB}
        thread = await ada.new_thread(metadata=within)
        assert (await ada.ok("GET", f"{THREADS}/{thread}"))["metadata"] == within
        assert len((await ada.init(*names[1:])).threads) == 256
    assert "Traceback" not in gateway.process.log


async def test_a_client_that_never_finishes_asking_is_let_go(configure, spawn):
    configure(limits={"reader_stall_seconds": 0.5, "body_bytes": 1000})
    gateway = await spawn()
    async with capped(gateway.process.process.pid, megabytes=64):
        silent, half_a_head, trickled, endless, unasked = await asyncio.gather(
            exchange(gateway, b""),
            exchange(gateway, b"GET /health HTTP/1.1\r\n\r\nGET /", b"a"),
            exchange(gateway, POST + b"connection: close\r\ncontent-length: 1000\r\n\r\n{"),
            exchange(gateway, CHUNKED, b"4000\r\n" + b" " * 0x4000 + b"\r\n"),
            exchange(gateway, CHUNKED.replace(b"token-ada", b"wrong"), b"1\r\n \r\n"),
        )
    assert (silent, half_a_head.count("HTTP/1.1")) == ("", 1)
    assert ("stalled after 1 bytes" in trickled, "413" in endless, "401" in unasked) == (True, True, True)


async def test_an_offer_to_upgrade_is_declined_and_loses_no_body(configure, spawn):
    configure()
    gateway, body = await spawn(), json.dumps({"thread_id": "kept"}).encode()
    for protocol, framed in (
        (b"h2c", b"content-length: %d\r\n\r\n%b" % (len(body), body)),
        (b"websocket", b"transfer-encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)),
    ):
        heard = await exchange(gateway, POST + b"connection: upgrade, close\r\nupgrade: %b\r\n%b" % (protocol, framed))
        assert json.loads(heard.partition("\r\n\r\n")[2])["thread_id"] == "kept"
    assert "401" in await exchange(gateway, b"CONNECT /a HTTP/1.1\r\nconnection: close\r\n\r\n")
