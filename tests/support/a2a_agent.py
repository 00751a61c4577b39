"""An outside agent, served by `a2a-sdk` in this process. `work` is what it does with each message."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

import uvicorn
from a2a import types as a2a
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette


@dataclass
class OutsideAgent(AgentExecutor):
    work: object
    url: str = ""
    heard: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    called: asyncio.Event = field(default_factory=asyncio.Event)
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def entry(self):
        return {"name": "lawyer", "kind": "a2a", "url": self.url, "headers": {"Authorization": "Bearer lawyers-secret"}}

    async def execute(self, context, queue):
        self.heard.append(context.message)
        self.headers.append(context.call_context.state["headers"])
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        await task.start_work()
        self.called.set()
        await self.work(task, context.get_user_input())

    async def cancel(self, context, queue):
        self.cancelled.set()
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


class _Server(uvicorn.Server):
    def capture_signals(self):
        return nullcontext()


@asynccontextmanager
async def outside_agent(work, *, version="1.0", streaming=True, points_to=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        agent = OutsideAgent(work, f"http://127.0.0.1:{listener.getsockname()[1]}")
        way = a2a.AgentInterface(
            url=f"{points_to or agent.url}/rpc", protocol_binding="JSONRPC", protocol_version=version
        )
        card = a2a.AgentCard(
            name="Lawyer",
            description="Checks contracts.",
            version="1",
            supported_interfaces=[way],
            capabilities=a2a.AgentCapabilities(streaming=streaming),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[a2a.AgentSkill(id="law", name="Law", description="Law", tags=["law"])],
        )
        handler = DefaultRequestHandler(agent, InMemoryTaskStore(), card)
        routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True)]
        server = _Server(uvicorn.Config(Starlette(routes=routes), log_config=None, timeout_graceful_shutdown=0.1))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield agent
        finally:
            server.should_exit = True
            await serving
            await handler.aclose()
