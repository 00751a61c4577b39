"""A stand-in for DeerFlow: respx routes that replay its recordings, served on a real socket.

Streams and error bodies are recorded. What holds them together, the accounts and the stored state, is written here.
"""

import json
import re
from collections import defaultdict, deque
from contextlib import asynccontextmanager
from urllib.parse import parse_qs

import httpx
import respx
from aiohttp import web
from jose import jwt

from tests.support.processes import ROOT

PASSWORD = "right-password"


def token_of(user, serial=0):
    return jwt.encode({"sub": user, "serial": serial}, "DeerFlow's secret")


class Replay:
    def __init__(self, version, *, as_bearer=False):
        self.url = ""
        self.router = respx.Router(assert_all_called=False)
        self.requests = []
        """(user, request) of each call that was let in."""
        self.logins = []
        self.sessions = {}
        self.stores_writes = True
        self.threads, self.agents, self.messages = {}, defaultdict(dict), defaultdict(list)
        self._as_bearer = as_bearer
        self._folder = ROOT / "tests/data/deerflow" / version
        self._runs, self._status, self._rest = deque(), "success", None
        thread = r"/api/threads/(?P<thread>[^/]+)"
        for name, method, path in (
            ("me", "GET", "/api/v1/auth/me"),
            ("models", "GET", "/api/models"),
            ("get_agent", "GET", "/api/agents/(?P<name>.+)"),
            ("create_agent", "POST", "/api/agents"),
            ("create_thread", "POST", "/api/threads"),
            ("get_state", "GET", f"{thread}/state"),
            ("write_state", "POST", f"{thread}/state"),
            ("list_runs", "GET", f"{thread}/runs"),
            ("start_run", "POST", f"{thread}/runs/stream"),
            ("get_run", "GET", f"{thread}/runs/[^/]+"),
            ("join", "GET", f"{thread}/runs/[^/]+/join"),
            ("cancel", "POST", f"{thread}/runs/[^/]+/cancel"),
        ):
            route = self.router.route(name=name, method=method, path__regex=f"^{path}$")
            route.side_effect = getattr(self, f"_{name}")

    def recorded(self, name, **changes):
        recording = json.loads((self._folder / f"{name}.json").read_bytes())
        return httpx.Response(recording["status"], json=recording["body"] | changes)

    def stream(self, name):
        return (self._folder / f"{name}.sse").read_bytes()

    def next_run(self, name, status="success", *, rest=None):
        """`rest` is what a join then gives, and the run is active until that."""
        self._runs.append((self.stream(name), status, rest))

    def bodies(self, ending):
        posts = [request for _, request in self.requests if request.method == "POST"]
        return [json.loads(request.content or "null") for request in posts if request.url.path.endswith(ending)]

    @asynccontextmanager
    async def serving(self):
        runner = web.ServerRunner(web.Server(self._answer), shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://localhost:{runner.addresses[0][1]}"  # Clients keep no cookie of a bare address.
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _answer(self, incoming):
        request = httpx.Request(
            incoming.method, str(incoming.url), headers=incoming.raw_headers, content=await incoming.read()
        )
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.url.path == f"/api/v1/auth/login/{'username' if self._as_bearer else 'local'}":
            response = self._log_in(request)
        elif request.method != "GET" and request.headers.get("x-csrf-token", "") != incoming.cookies.get("csrf_token"):
            response = self.recorded("error-403-csrf-missing")
        elif user := self.sessions.get(bearer if self._as_bearer else incoming.cookies.get("access_token")):
            self.requests.append((user, request))
            request.extensions["user"] = user
            response = await self.router.async_handler(request)
        else:
            response = self.recorded("error-401-expired")
        return web.Response(status=response.status_code, headers=dict(response.headers), body=await response.aread())

    def _log_in(self, request):
        form = {key: value for key, [value] in parse_qs(request.content.decode()).items()}
        given = json.loads(request.content) if self._as_bearer else form
        self.logins.append(given)
        if given.get("password", PASSWORD) != PASSWORD:
            return httpx.Response(401, json={"detail": {"code": "invalid_credentials", "message": "Incorrect"}})
        token = token_of(given["username"], len(self.logins))
        self.sessions[token] = given["username"]
        if self._as_bearer:
            return httpx.Response(200, json={"access_token": token, "token_type": "bearer", "expires_in": 3600})
        response = self.recorded("login")
        response.headers["set-cookie"] = f"access_token={token}; HttpOnly; Max-Age=604800; Path=/; SameSite=lax"
        return response

    def _me(self, request):
        return self.recorded("me", id=request.extensions["user"])

    def _models(self, request):
        return self.recorded("models")

    def _get_agent(self, request, name):
        agent = self.agents[request.extensions["user"]].get(name)
        return httpx.Response(200, json=agent) if agent else self.recorded("error-404-agent")

    def _create_agent(self, request):
        agent = json.loads(request.content)
        if self.agents[request.extensions["user"]].setdefault(agent["name"], agent) is not agent:
            return self.recorded("error-409-agent-exists")
        return httpx.Response(201, json=agent)

    def _create_thread(self, request):
        self.threads[json.loads(request.content)["thread_id"]] = request.extensions["user"]
        return self.recorded("thread-create", **json.loads(request.content))

    def _get_state(self, request, thread):
        if self.threads.get(thread) != request.extensions["user"]:
            return self.recorded("error-404-thread")
        changes = {"values": {"messages": self.messages[thread]}} if self.messages[thread] else {}
        return self.recorded("state-get-empty", **changes)

    def _write_state(self, request, thread):
        if self.stores_writes:
            self.messages[thread] = json.loads(request.content)["values"]["messages"]
        return self.recorded("state-get-empty", **json.loads(request.content))

    def _list_runs(self, request, thread):
        return httpx.Response(200, json=[])

    def _start_run(self, request, thread):
        frames, self._status, self._rest = self._runs.popleft()
        if states := re.findall(rb"event: values\ndata: (.*)", frames + (self._rest or b"")):
            self.messages[thread] += json.loads(states[-1])["messages"]
        return httpx.Response(200, content=frames, headers={"content-type": "text/event-stream"})

    def _get_run(self, request, thread):
        return self.recorded("run-get", status="running" if self._rest else self._status)

    def _join(self, request, thread):
        frames, self._rest = self._rest, None
        return httpx.Response(200, content=frames, headers={"content-type": "text/event-stream"})

    def _cancel(self, request, thread):
        return httpx.Response(204)
