"""Our nginx configs, in a real nginx."""

import asyncio
import socket
from contextlib import suppress

import httpx
import pytest

from tests.support.client import Client, Stream, eventually
from tests.support.docs import blocks, need
from tests.support.processes import ROOT
from tests.support.scripted_model import says
from tests.support.stack import free_port

# A site at its least helpful, so that only our file can keep a stream moving.
SITE = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    proxy_ignore_headers X-Accel-Buffering;
    gzip on;
    gzip_types *;
    SERVER
}
"""


async def start_nginx(stack, home, server, port):
    (home / "nginx.conf").write_text(SITE.replace("SERVER", server))
    nginx = await asyncio.create_subprocess_exec("nginx", "-p", home, "-c", "nginx.conf", "-e", "stderr")
    stack.push_async_callback(nginx.wait)
    stack.callback(nginx.terminate)

    async def listens():
        assert nginx.returncode is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    await eventually(listens)


@pytest.fixture(params=["", "/"], ids=["prefix kept", "prefix stripped"])
async def url(request, start, stack, home):
    """Muster's address behind nginx, with the settings that the docs give."""
    need("nginx")
    [settings] = [block for block in blocks("docs/guides/deployment.md", "dotenv") if "PATH_PREFIX" in block]
    (home / ".env").write_text(settings)
    gateway, port = await start(limits={"failed_logins": 1}), free_port()
    shipped = (ROOT / "deploy/nginx.conf").read_text()
    (home / "muster.conf").write_text(shipped.replace("http://127.0.0.1:8000", gateway.url + request.param))
    await start_nginx(stack, home, f"server {{ listen 127.0.0.1:{port}; include muster.conf; }}", port)
    return f"http://127.0.0.1:{port}/muster"


@pytest.fixture
async def ada(url, stack):
    return await stack.enter_async_context(Client(url, "token-ada"))


async def test_a_token_arrives_while_the_model_is_still_writing(ada, model):
    go_on, body = asyncio.Event(), ""
    model.script(writer=says("EarlyLater", after=go_on))
    response = await (await ada.init("writer")).open("writer")
    async with asyncio.timeout(30):
        async for text in response.aiter_text():
            body += text
            if "Early" in body:
                go_on.set()
    assert (Stream(body).text, bool(Stream(body).status)) == ("EarlyLater", True)
    assert (await ada.ok("GET", ada.base_url.join(response.headers["content-location"])))["status"] == "success"


async def test_redirects_lead_back_through_nginx_and_a_large_body_passes(ada, url):
    assert (await ada.get("/api/agents/")).headers["location"] == f"{url}/api/agents"
    written = await ada.write(await ada.new_thread(), {"role": "user", "content": "x" * 2**21})
    assert written.status_code == 200


async def test_each_client_is_known_by_its_own_address_whatever_it_claims(url):
    async def wrong_login(address, claimed):
        try:
            socket.create_server((address, 0)).close()
        except OSError:
            pytest.skip("needs more than one loopback address")
        transport = httpx.AsyncHTTPTransport(local_address=address, verify=False)
        async with httpx.AsyncClient(transport=transport, headers={"x-forwarded-for": claimed}) as client:
            body = {"username": "ada", "password": "wrong"}
            return (await client.post(f"{url}/api/v1/auth/login/username", json=body)).status_code

    assert await wrong_login("127.0.0.2", claimed="203.0.113.1") == 401
    assert await wrong_login("127.0.0.2", claimed="203.0.113.2") == 429
    assert await wrong_login("127.0.0.3", claimed="203.0.113.1") == 401


@pytest.mark.databases("postgresql")
async def test_behind_nginx_a_run_and_its_reader_outlive_their_replica(configure, spawn, stack, home, model):
    need("nginx")
    configure()
    replicas, port = await asyncio.gather(spawn(), spawn()), free_port()
    site = (ROOT / "deploy/replicas.conf").read_text().replace("listen 8080", f"listen 127.0.0.1:{port}")
    for number, replica in enumerate(replicas, 1):
        site = site.replace(f"replica-{number}:8000", replica.url.removeprefix("http://"))
    await start_nginx(stack, home, site, port)
    ada = await stack.enter_async_context(Client(f"http://127.0.0.1:{port}", "token-ada"))
    model.script(says("Lost", after=asyncio.Event()), says("42"))
    run = await ada.start("writer")
    await run.until("turn.delta")
    [busy] = [replica for replica in replicas if "method=POST path=/api/multi-agent/runs" in replica.process.log]
    await busy.stop()
    assert [(await ada.get("/ready")).status_code for _ in range(4)] == [200] * 4
    assert (await run.outcome())["final"] == "42"
