import asyncio
import gc
import os
import signal
from contextlib import AsyncExitStack, ExitStack, nullcontext
from dataclasses import dataclass
from unittest import mock

import hypothesis
import pytest
import uvicorn
import yaml

from app.settings import load_settings
from tests.support import browser, clock, databases, forked, head_start, upstreams
from tests.support.client import Client
from tests.support.docs import lacking
from tests.support.processes import MUSTER, serving
from tests.support.scripted_model import ScriptedModel

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
hypothesis.settings.register_profile("long", derandomize=False, deadline=None, database=None, max_examples=5000)
hypothesis.settings.load_profile(os.environ.get("MUSTER_TEST_FUZZ", "seeded"))

KEY = "sk-canary-0123456789"
ROLES = {"ada": "user", "bob": "user", "viewer": "readonly", "ops": "operator", "root": "admin"}


def pytest_configure(config):
    # Muster turns this off before it imports the SDK, but some tests import that as they are collected.
    os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
    gc.set_threshold(50_000)  # Collecting after every 700 allocations slows imports most of all.
    if not hasattr(config, "workerinput"):  # The workers share their controller's.
        running = ExitStack()
        running.enter_context(forked.nursery_running())
        config.add_cleanup(running.close)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty working folder, and an environment with no key, proxy, certificate or setting of this machine's."""
    with mock.patch.dict(os.environ):
        for name in list(os.environ):
            if name.startswith(("MUSTER_", "DS_", "OTEL_", "SSL_CERT_")) or name.upper().endswith(
                ("_API_KEY", "_PROXY")
            ):
                del os.environ[name]
        os.environ["MUSTER_DATA_DIR"] = str(tmp_path / "data")
        os.environ["SSL_CERT_DIR"] = str(tmp_path)
        monkeypatch.chdir(tmp_path)
        yield tmp_path


def pytest_generate_tests(metafunc):
    if contract := metafunc.definition.get_closest_marker("contract"):
        metafunc.parametrize(
            "upstream", upstreams.available(contract.args or ("embedded", *upstreams.SERVERS)), indirect=True
        )
    if stored := metafunc.definition.get_closest_marker("databases"):
        metafunc.parametrize("database", stored.args or ("sqlite", "postgresql"), indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One remote upstream is enough to meet PostgreSQL: they all keep the same things in it."""

    def is_surplus(item):
        given = _parameters(item)
        return given.get("database") == "postgresql" and given.get("upstream") in ("langgraph", "deerflow")

    items[:] = [item for item in items if not is_surplus(item)]
    for item in items:
        # Those servers are shared, and look for their model at one port, so one worker has all their tests.
        if _parameters(item).get("upstream") in upstreams.SERVERS:
            item.add_marker(pytest.mark.xdist_group("servers"))
        elif hasattr(item.module, "documents"):  # Only that worker then imports the libraries that write them.
            item.add_marker(pytest.mark.xdist_group("documents"))


def pytest_collection_finish():
    gc.freeze()  # What is loaded by now stays, and the collector need not walk it again and again.


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


@pytest.fixture(autouse=True)
def database(request, home):
    """SQLite or, in a test marked `databases`, each in turn."""
    with databases.opened(getattr(request, "param", "sqlite"), home) as opened:
        yield opened


@pytest.fixture
async def upstream(request):
    """The embedded one or, in a test marked `contract`, each in turn."""
    async with upstreams.opened(getattr(request, "param", "embedded")) as opened:
        yield opened


@pytest.fixture
async def model(upstream):
    async with ScriptedModel().serving(upstream.model_port) as scripted:
        yield scripted
    scripted.assert_exhausted()


@pytest.fixture
def configure(home, model, upstream):
    """Writes ./config.yaml. `on_model` changes its first model, and other keywords replace its sections."""

    def write(specialists=("researcher", "writer"), on_model=None, **sections):
        served = {"base_url": model.url, "api_key": KEY, "retries": 0}
        config = {
            "upstream": upstream.settings,
            "models": [{"name": "deepseek-chat"} | served | (on_model or {}), {"name": "second"} | served],
            "agents": [
                {"name": name, "kind": "model", "description": f"Duties of {name}.", "system_prompt": f"I am {name}."}
                for name in specialists
            ],
            "auth": {
                "tokens": [{"name": name, "role": role, "token": f"token-{name}"} for name, role in ROLES.items()]
            },
        }
        (home / "config.yaml").write_text(yaml.safe_dump(config | sections))

    return write


@pytest.fixture
async def stack(model):
    """Closes what a test opened, before the model stops."""
    async with AsyncExitStack() as opened:
        yield opened


@dataclass
class Gateway:
    url: str
    stack: AsyncExitStack
    process: object = None

    def client(self, name="ada", token=None):
        client = Client(self.url, token or (name and f"token-{name}"))
        self.stack.push_async_callback(client.aclose)
        return client

    async def stop(self, number=signal.SIGKILL):
        """Of one that was spawned. Gives its exit code."""
        self.process.process.send_signal(number)
        return await asyncio.wait_for(self.process.process.wait(), 60)

    async def crash(self):
        """Kills one that was spawned, and lets its heartbeat grow old, so that the next server takes over at once."""
        await self.stop()
        clock.advance(clock.LIMIT)


class _Server(uvicorn.Server):
    def capture_signals(self):
        return nullcontext()


@pytest.fixture
def start(configure, stack):
    """Starts the app in this process, on a real socket and a real database."""

    async def start_gateway(**config):
        configure(**config)
        app = await head_start.app_for(load_settings())
        server = _Server(uvicorn.Config(app, port=0, log_config=None, timeout_graceful_shutdown=1))
        running = asyncio.create_task(server.serve())
        while not server.started:
            assert not running.done()
            await asyncio.sleep(0.005)

        async def stop():
            server.lifespan.state["services"].stop()
            server.should_exit = True
            for _ in range(2):  # uvicorn would sleep for a tenth of a second to notice, and for another after that.
                clock.advance(0.1)
                await asyncio.sleep(0.001)
            await running

        stack.push_async_callback(stop)
        return Gateway(f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}", stack)

    return start_gateway


@pytest.fixture
def spawn(stack):
    """Starts `muster serve` as a process of its own, on whatever config is in place."""

    async def spawn_gateway(*flags, command=(MUSTER, "serve")):
        server = await stack.enter_async_context(serving(*command, *flags))
        return Gateway(server.url, stack, server)

    return spawn_gateway


@pytest.fixture
async def gateway(start):
    return await start()


@pytest.fixture
def ada(gateway):
    return gateway.client()


@pytest.fixture
async def team(ada):
    return await ada.init("researcher", "writer")


@pytest.fixture
async def page(stack):
    """A tab in Chromium. An uncaught error or a breach of the Content-Security-Policy fails the test."""
    if not browser.CHROMIUM:
        lacking("needs a browser: set MUSTER_TEST_CHROMIUM=chromium")
    window = await (await stack.enter_async_context(browser.chromium())).new_context(locale="en-US")
    faults = []
    window.on("weberror", lambda fault: faults.append(fault.error))
    window.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield await window.new_page()
    assert faults == []
