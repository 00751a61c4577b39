"""The upstreams that the contract suite runs on, and what a test does on a server past Muster."""

import os
import uuid
from contextlib import asynccontextmanager

import httpx
import pytest

from tests.support.scripted_model import calls

# Read now, as each test starts with no MUSTER_* variable.
URLS = {name: os.environ.get(f"MUSTER_TEST_{name.upper()}_URL") for name in ("langgraph", "aegra", "deerflow")}
MODEL_PORT = int(os.environ.get("MUSTER_TEST_MODEL_PORT", 18400))
"""Where the servers look for their model."""

PASSWORD = "a long Passw0rd of the tests"
_NEEDS_DEERFLOW = "needs DeerFlow at MUSTER_TEST_DEERFLOW_URL: see docs/development.md"


class Embedded:
    name = "embedded"
    model_port = 0

    def __init__(self):
        self.settings = {"kind": "embedded"}

    def loads_haiku(self, **options):
        return calls("load_skill", {"name": "haiku"}, **options)


class Remote(Embedded):
    model_port = MODEL_PORT
    prefix = ""

    def __init__(self, name, http):
        self.name, self.http, self.url = name, http, URLS[name]
        self.assistants = {}

    async def ok(self, method, path, body=None):
        response = await self.http.request(method, path, json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    async def make_thread(self):
        return (await self.ok("POST", f"{self.prefix}/threads", {}))["thread_id"]

    async def messages(self, thread_id):
        return (await self.ok("GET", f"{self.prefix}/threads/{thread_id}/state"))["values"].get("messages", [])

    async def run(self, agent, thread_id):
        body = {"assistant_id": self.assistants[agent], "input": {"messages": [{"role": "user", "content": "Hi"}]}}
        body["stream_mode"] = ["messages-tuple"]
        assert (await self.http.post(f"{self.prefix}/threads/{thread_id}/runs/stream", json=body)).is_success

    async def mirrors(self):
        return [agent["name"] for agent in await self.agents() if agent["name"].startswith("muster-")]


class LangGraph(Remote):
    """A server that all tests share, so each begins by clearing it."""

    async def open(self):
        self.settings = {"kind": "langgraph", "url": self.url}
        for thread in await self.ok("POST", "/threads/search", {"limit": 1000}):
            await self.ok("DELETE", f"/threads/{thread['thread_id']}")
        for assistant in await self.agents():
            if assistant["name"] != assistant["graph_id"]:
                await self.ok("DELETE", f"/assistants/{assistant['assistant_id']}")

    async def make_agent(self, name):
        context = {"system_prompt": f"I am {name}."}
        body = {"graph_id": "muster", "name": name, "description": f"Duties of {name}.", "context": context}
        self.assistants[name] = (await self.ok("POST", "/assistants", body))["assistant_id"]

    async def agents(self):
        return await self.ok("POST", "/assistants/search", {"limit": 100})


class DeerFlow(Remote):
    """Each test has a service account of its own."""

    prefix = "/api"

    async def open(self):
        self.username = await self.register()
        self.settings = {"kind": "deerflow", "url": self.url, "username": self.username, "password": PASSWORD}

    async def register(self):
        """A new user, as whom `ok` and `make_*` act from now on."""
        email = f"{uuid.uuid4().hex}@example.com"
        await self.ok("POST", "/api/v1/auth/register", {"email": email, "password": PASSWORD})
        self.http.headers["x-csrf-token"] = self.http.cookies["csrf_token"]
        return email

    async def make_agent(self, name):
        await self.ok(
            "POST", "/api/agents", {"name": name, "description": f"Duties of {name}.", "soul": f"I am {name}."}
        )
        self.assistants[name] = name

    async def agents(self):
        return (await self.ok("GET", "/api/agents"))["agents"]

    def loads_haiku(self, **options):
        return calls("read_file", {"description": "Load it", "path": "/mnt/skills/public/verse/SKILL.md"}, **options)


SERVERS = {"langgraph": LangGraph, "aegra": LangGraph, "deerflow": DeerFlow}


@asynccontextmanager
async def opened(name):
    if name == "embedded":
        yield Embedded()
        return
    if not URLS[name]:
        pytest.skip(_NEEDS_DEERFLOW if name == "deerflow" else "needs a LangGraph server: run `make test-servers`")
    async with httpx.AsyncClient(base_url=URLS[name], timeout=30, verify=False, trust_env=False) as http:
        server = SERVERS[name](name, http)
        await server.open()
        yield server


def available(names):
    """CI has no DeerFlow and replays its recordings instead. It must have the others."""
    if not os.environ.get("CI"):
        return names
    assert URLS["langgraph"], "CI runs the tests under .ci/servers"
    assert URLS["aegra"], "CI runs the tests under .ci/servers"
    # A test for DeerFlow alone keeps its parameter, so that it is skipped with its reason.
    return [name for name in names if name != "deerflow" or URLS[name]] or names
