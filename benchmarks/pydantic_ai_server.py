"""A peer: the same team as pydantic-ai agents, made durable by DBOS. Runs in the peers' environment."""

import sqlite3
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, closing

from dbos import DBOS, SetWorkflowID
from openai import DefaultAioHttpClient
from pydantic_ai import Agent, FunctionToolset, RunContext
from pydantic_ai.durable_exec.dbos import ChildWorkflowConfig, DBOSDurability
from pydantic_ai.messages import AgentStreamEvent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.peer_serving import Job, Say, serve
from benchmarks.script import LEADING, SPECIALISTS, persona_of


@asynccontextmanager
async def open_team(model_url: str, database: str) -> AsyncIterator[Job]:
    # DBOS leaves the file's journal mode alone. Muster and the other peers all use this faster one.
    with closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA journal_mode=WAL")
    DBOS(config={"name": "desk", "system_database_url": f"sqlite:///{database}"})
    http = DefaultAioHttpClient()  # OpenAI's SDK advises it for many calls at once.
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=model_url, api_key="none", http_client=http))
    # By a job's id, which is its agents' `deps`. A durable stream of DBOS would cost a transaction for each token.
    readers: dict[str, Say] = {}

    def agent(name: str, instructions: str, *toolsets: FunctionToolset[str]) -> Agent[str, str]:
        async def relay(context: RunContext[str], events: AsyncIterable[AgentStreamEvent]) -> None:
            say = readers.get(context.deps, lambda agent, text: None)  # A job that was recovered has no reader.
            async for event in events:
                match event:
                    case PartStartEvent(part=TextPart(content=text)):
                        say(name, text)
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                        say(name, text)

        durable = [DBOSDurability(event_stream_handler=relay)]
        return Agent(
            model, name=name, instructions=instructions, deps_type=str, toolsets=toolsets, capabilities=durable
        )

    specialists = {name: agent(name, persona_of(name)) for name in SPECIALISTS}
    tools = FunctionToolset[str](id="team")

    # DBOS replays steps by their order, so pydantic-ai advises a child workflow for a tool that runs another agent.
    @tools.tool(metadata={"dbos": {"child_workflow": ChildWorkflowConfig()}})
    async def delegate_task_to_member(context: RunContext[str], member_id: str, task: str) -> str:
        """Have a specialist do a task."""
        return (await specialists[member_id].run(task, deps=context.deps)).output

    leader = agent("leader", LEADING, tools)

    @DBOS.workflow(name="job")
    async def lead(job_id: str, question: str) -> str:
        return (await leader.run(question, deps=job_id)).output

    async def job(job_id: str, question: str, say: Say) -> str:
        readers[job_id] = say
        try:
            with SetWorkflowID(job_id):
                return await lead(job_id, question)
        finally:
            del readers[job_id]

    DBOS.launch()
    try:
        yield job
    finally:
        DBOS.destroy()
        await http.aclose()


if __name__ == "__main__":
    serve(open_team)
