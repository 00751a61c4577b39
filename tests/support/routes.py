"""The app's own route table, and for each route a request that works."""

import json
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from fastapi.routing import iter_route_contexts

from app.adapters.http.application import create_app
from app.settings import Settings
from tests.support.openapi import DOCUMENT
from tests.support.scripted_model import dispatches, replies, says

SECRET = "Known-to-its-owner"
CONFIG = {"teams": [{"name": "desk", "agent_names": ["writer"]}]}

_MESSAGE = {
    "type": "ai",
    "content": [{"type": "text", "text": "Hi"}],
    "tool_calls": [{"id": "1", "name": "f", "args": {}}],
}
_NESTED = {
    "start_run": {"history": [{"role": "user", "content": "Hi"}]},
    "append_to_state": {"values": {"messages": [_MESSAGE]}},
    "stream_thread_run": {"context": {}, "config": {"configurable": {}}},
    "complete_chat": {
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
        "stream_options": {},
        "response_format": {"type": "text"},
    },
    "send_event": {"budget": {}},
}
"""The objects that the documented examples leave out."""


def route_table():
    """`METHOD /path` for each route and mount, those that the OpenAPI document leaves out too."""
    routes = iter_route_contexts(create_app(Settings.model_construct()).routes)
    return [f"{method} {route.path_format}" for route in routes for method in sorted(route.methods or ["ANY"])]


def answer_everything(model):
    def answer(call):
        if not call.body.get("stream"):
            return replies("Done")
        begins = call.agent == "leader" and all(each["role"] != "assistant" for each in call.messages)
        return dispatches(writer=SECRET) if begins and f"Plan {SECRET}" in call.text else says("Done")

    model.script_by_rule(leader=answer, researcher=answer, writer=answer)


@dataclass
class Request:
    method: str
    template: str
    parameters: dict
    body: object = None
    operation: dict = field(default_factory=dict)
    files: dict = None

    async def sent_by(self, client, query=(), **options):
        path = self.template.format_map({name: quote(value, safe="") for name, value in self.parameters.items()})
        path += f"?{urlencode(query)}" if query else ""
        return await client.request(self.method, path, json=self.body, files=self.files, **options)


@dataclass
class Belongings:
    """One of each thing that a caller can own, with `SECRET` in it."""

    client: object
    team: object
    turn_id: str
    run: object
    trace_id: str
    cancelled: dict
    file_id: str

    @classmethod
    async def of(cls, client):
        """Needs a gateway with `CONFIG`, and `answer_everything`."""
        team = await client.init("researcher", "writer")
        turn = await team.turn("writer", SECRET)
        await client.new_thread(metadata={"topic": "sky", "note": SECRET})
        await client.ok("POST", "/api/agents", {"name": "diarist", "description": SECRET})
        trace = await client.run(SECRET, session_id="sky")
        cancelled = await (await cls.waiting_run(client)).cancel()
        file_id = await client.upload(f"{SECRET}.txt", SECRET)
        waiting = await cls.waiting_run(client)
        return cls(client, team, turn.run_id, waiting, trace["meta"]["run_id"], cancelled, file_id)

    @staticmethod
    async def waiting_run(client):
        run = await client.start("writer", message=f"Plan {SECRET}", approve_plans=True)
        await run.until("plan.proposed")
        return run

    def request(self, route):
        """The route's documented example, aimed at these things."""
        method, template = route.split()
        operation = DOCUMENT["paths"].get(template, {}).get(method.lower(), {})
        known = {
            "/api/threads/": {"thread_id": self.team.threads["writer"], "run_id": self.turn_id},
            "/api/multi-agent/runs/{run_id}/retry": {"run_id": self.cancelled["run_id"]},
            "/api/multi-agent/runs/{run_id}/pending/": {"run_id": self.run.id, "pending_id": "plan-1"},
            "/api/files/": {"file_id": self.file_id},
            "/api/multi-agent/": {"run_id": self.run.id, "conversation_id": self.cancelled["conversation_id"]},
            "/api/agents/": {"name": "diarist"},
            "/runs/": {"run_id": self.trace_id},
            "/agents/": {"name": "parrot"},
            "/sessions/": {"session_id": "sky"},
            "/v1/": {"name": "desk", "response_id": f"resp_{self.cancelled['run_id']}"},
            "/ag-ui/": {"team": "desk"},
            "/a2a/": {"team": "desk"},
            "/docs/": {"name": "favicon.png"},
            "/console/": {"name": "icon.svg"},
        }
        values = next((values for start, values in known.items() if template.startswith(start)), {})
        request = Request(method, template, {name: values[name] for name in values if f"{{{name}}}" in template})
        request.operation = operation
        if operation.get("operationId") == "upload_file":
            request.files = {"file": ("prices.csv", b"item,price\nbread,3\n")}
        elif "requestBody" in operation:
            aimed = {
                "stream_team_turn": {"d_agent_thread_id": self.team.threads},
                "decide_plan": {"dispatches": [{"agent": "writer", "task": "Write."}]},
            }
            name, example = operation["operationId"], operation["requestBody"]["content"]["application/json"]["example"]
            request.body = json.loads(json.dumps(example | _NESTED.get(name, {}) | aimed.get(name, {})))
        return request
