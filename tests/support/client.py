"""A client of the HTTP API, written apart from the code under test."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import dataclass, field

import httpx

from tests.support import clock
from tests.support.openapi import check_response, check_tagged

LEADER = "main-agent"
RUNS = "/api/multi-agent/runs"
_CONTENT = ("messages", "values", "gap")


@dataclass
class Stream:
    body: str

    @property
    def frames(self):
        """(event name, data) for each frame with data. The last frame's name is empty."""
        assert self.body.endswith("\n\n")
        fields = [dict(line.split(": ", 1) for line in frame.split("\n")) for frame in self.body[:-2].split("\n\n")]
        return [(frame.get("event", ""), json.loads(frame["data"])) for frame in fields if "data" in frame]

    @property
    def names(self):
        return [name for name, _ in self.frames]

    def data_of(self, event):
        return [data for name, data in self.frames if name == event]

    @property
    def text(self):
        chunks = [chunk for chunk, about in self.data_of("messages") if about["langgraph_node"] == "model"]
        return "".join(chunk["content"] for chunk in chunks if chunk["type"] == "AIMessageChunk")

    @property
    def run_id(self):
        return self.data_of("metadata")[0]["run_id"]

    @property
    def last(self):
        """The closing frame of a turn that went well."""
        assert self.names[0] == "metadata"
        assert "values" in self.names
        assert [name for name in self.names[1:] if name not in _CONTENT] == ["end", ""] == self.names[-2:], self.body
        return self.frames[-1][1]

    @property
    def status(self):
        return self.last["status"]

    @property
    def error(self):
        """The error frame of a turn that failed, which nothing that looks like success may accompany."""
        assert [name for name in self.names if name not in _CONTENT] == ["metadata", "error"], self.body
        assert self.names[-1] == "error"
        return self.frames[-1][1]


async def read(response):
    assert response.status_code == 200, await response.aread()
    assert response.headers["content-type"].startswith("text/event-stream")
    stream = Stream((await response.aread()).decode())
    for name, data in dict(stream.frames).items():  # The last of each kind.
        if name != "gap":
            check_tagged({"event": name or "message", "data": data}, "TurnFrame", name or "message")
    return stream


async def eventually(check):
    """The first true result of `check`."""
    async with asyncio.timeout(clock.PATIENCE):
        while not (result := await check()):
            await asyncio.sleep(0.02)
    return result


class Client(httpx.AsyncClient):
    def __init__(self, url, token=None):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        limits = httpx.Limits(max_connections=None)
        # Plain HTTP only, and loading the certificates would be most of a test's time.
        super().__init__(
            base_url=url, headers=headers, timeout=clock.PATIENCE, limits=limits, verify=False, trust_env=False
        )
        self.event_hooks["response"] = [check_response]

    async def ok(self, method, path, body=None):
        response = await self.request(method, path, json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    async def init(self, *agent_names, **fields):
        answer = await self.ok("POST", "/api/multi-agent/init", {"agent_names": agent_names, **fields})
        return Team(self, answer["thread_ids"])

    async def start(self, *agent_names, **fields):
        named = {"agent_names": agent_names} if agent_names or "team" not in fields else {}
        response = await self.post(RUNS, json={"message": "Why?", **named, **fields})
        assert response.status_code == 202, response.text
        return Run(self, response.json()["run_id"], Team(self, response.json()["thread_ids"]))

    async def try_upload(self, name, content):
        """(status, body)."""
        response = await self.post("/api/files", files={"file": (name, content)})
        return response.status_code, response.json()

    async def upload(self, name, content):
        status, file = await self.try_upload(name, content)
        assert status == 201, file
        return file["id"]

    async def download(self, file):
        response = await self.get(f"/api/files/{file['id']}/content")
        assert response.status_code == 200, response.text
        return response.content

    async def event(self, kind, **fields):
        return await self.ok("POST", "/run", {"type": kind, **fields})

    async def run(self, prompt="Go.", strategy="broadcast", **fields):
        return await self.event("run", prompt=prompt, strategy=strategy, **fields)

    async def try_run(self, prompt="Go.", strategy="broadcast", **fields):
        """(status, body), whatever they are."""
        response = await self.post("/run", json={"type": "run", "prompt": prompt, "strategy": strategy, **fields})
        return response.status_code, response.json()

    async def register(self, *agents, **fields):
        """(status, body)."""
        response = await self.post("/register", json={"type": "register", "agents": agents, **fields})
        return response.status_code, response.json()

    async def new_thread(self, **fields):
        return (await self.ok("POST", "/api/threads", fields))["thread_id"]

    async def messages(self, thread_id):
        return (await self.ok("GET", f"/api/threads/{thread_id}/state"))["values"]["messages"]

    async def write(self, thread_id, *messages):
        return await self.post(f"/api/threads/{thread_id}/state", json={"values": {"messages": messages}})

    async def open(self, path, body):
        """The response once its headers have come, with its body unread."""
        return await self.send(self.build_request("POST", path, json=body), stream=True)

    async def open_run(self, thread_id, agent, message, **fields):
        body = {"assistant_id": agent, "input": {"messages": [{"role": "user", "content": message}]}}
        return await self.open(f"/api/threads/{thread_id}/runs/stream", body | fields)


@dataclass
class Team:
    client: Client
    threads: dict

    async def open(self, agent, message="Go.", **fields):
        body = {"d_agent_thread_id": self.threads, "agent_name": agent, "new_message": message}
        kind = {} if agent == LEADER else {"agent_type": "special"}
        return await self.client.open("/api/multi-agent/run/stream", body | kind | fields)

    async def turn(self, agent, message="Go.", **fields):
        return await read(await self.open(agent, message, **fields))

    async def refusal(self, agent, message="Go.", **fields):
        """(status, body) of a turn that gets no stream."""
        response = await self.open(agent, message, **fields)
        return response.status_code, json.loads(await response.aread())

    async def messages(self, agent):
        return await self.client.messages(self.threads[agent])

    async def contents(self, agent):
        """What a thread holds after its briefing."""
        return [message["content"] for message in await self.messages(agent)][1:]

    async def notices(self, agent, kind):
        messages = await self.messages(agent)
        return [each["content"] for each in messages if each.get("additional_kwargs", {}).get("kind") == kind]


@dataclass
class Run:
    """A reader that goes on from where it was, as a front end does. `client` may be changed for another server's."""

    client: Client
    id: str
    team: Team = None
    events: list = field(default_factory=list)

    @property
    def path(self):
        return f"{RUNS}/{self.id}"

    async def get(self):
        return await self.client.ok("GET", self.path)

    async def decide(self, decision="approve", **fields):
        response = await self.client.post(f"{self.path}/plan", json={"decision": decision, **fields})
        return response.status_code, response.json()

    async def settle(self, entry, **body):
        """Decides a pending entry. Gives (status, body)."""
        response = await self.client.post(f"{self.path}/pending/{entry['id']}", json=body)
        return response.status_code, response.json()

    async def steer(self, message):
        response = await self.client.post(f"{self.path}/messages", json={"message": message})
        return response.status_code, response.json()

    async def waiting(self):
        """Its pending entries, once no agent can go on."""

        async def entries():
            run = await self.get()
            assert run["status"] in ("running", "waiting"), run
            return run["status"] == "waiting" and run["pending"]

        return await eventually(entries)

    async def cancel(self):
        return await self.client.ok("POST", f"{self.path}/cancel")

    async def retry(self, **fields):
        response = await self.client.post(f"{self.path}/retry", json=fields)
        assert response.status_code == 202, response.text
        return Run(self.client, response.json()["run_id"], self.team)

    async def follow(self):
        """Each new event. Ids must rise one by one, also from one connection to the next."""
        headers = {"last-event-id": str(len(self.events))} if self.events else {}
        async with self.client.stream("GET", f"{self.path}/events", headers=headers) as response:
            assert (response.status_code, response.headers["content-type"][:17]) == (200, "text/event-stream")
            unread = ""
            async with aclosing(response.aiter_text()) as chunks:
                async for chunk in chunks:
                    *frames, unread = (unread + chunk).split("\n\n")
                    for frame in (each for each in frames if not each.startswith(":")):
                        fields = dict(line.split(": ", 1) for line in frame.split("\n"))
                        event = json.loads(fields["data"])
                        if fields["event"] == "error":
                            raise ConnectionError(event["error"])
                        assert (int(fields["id"]), fields["event"]) == (len(self.events) + 1, event["type"])
                        check_tagged(event, "RunEvent", event["type"])
                        self.events.append(event)
                        yield event

    async def until(self, kind=None, **fields):
        """The next event of that type, or of any, with these fields."""
        async with asyncio.timeout(clock.PATIENCE), aclosing(self.follow()) as events:
            async for event in events:
                if event.items() >= {"type": kind or event["type"], **fields}.items():
                    return event
        raise AssertionError(f"The stream closed without {kind}: {self.events[-1]}")

    async def outcome(self):
        """The run once its stream has closed. Its last event must say the same."""
        async with asyncio.timeout(clock.PATIENCE):
            async for _ in self.follow():
                pass
        run = await self.get()
        assert self.events[-1] == run | {"type": "run.finished", "at": self.events[-1]["at"]}
        return run

    def of(self, kind, **fields):
        return [event for event in self.events if event.items() >= {"type": kind, **fields}.items()]

    def streamed(self, turn):
        """The text of a turn's latest attempt, from its deltas."""
        deltas = self.of("turn.delta", turn_id=turn["turn_id"], attempt=turn["attempt"])
        return "".join(delta["text"] for delta in deltas)
