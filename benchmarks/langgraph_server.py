"""A peer: the same team as a LangGraph supervisor with a checkpointer. Runs in the peers' environment.

The specialists are behind a tool, which LangChain recommends in place of the package `langgraph-supervisor`.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain.messages import AIMessageChunk
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from openai import DefaultAioHttpClient

from benchmarks.peer_serving import Job, Say, serve
from benchmarks.script import LEADING, SPECIALISTS, persona_of


@asynccontextmanager
async def open_team(model_url: str, database: str) -> AsyncIterator[Job]:
    http = DefaultAioHttpClient()  # OpenAI's SDK advises it for many calls at once.
    model = ChatOpenAI(model="scripted", base_url=model_url, api_key="none", stream_usage=True, http_async_client=http)
    # The supervisor's checkpoint keeps each result, so the specialists need none of their own.
    specialists = {
        name: create_agent(model, name=name, system_prompt=persona_of(name), checkpointer=False) for name in SPECIALISTS
    }

    @tool
    async def delegate_task_to_member(member_id: str, task: str) -> str:
        """Have a specialist do a task."""
        state = await specialists[member_id].ainvoke({"messages": [("user", task)]})
        return state["messages"][-1].text

    async with http, AsyncSqliteSaver.from_conn_string(database) as checkpointer:
        supervisor = create_agent(
            model, [delegate_task_to_member], name="leader", system_prompt=LEADING, checkpointer=checkpointer
        )

        async def job(job_id: str, question: str, say: Say) -> str:
            """Without a question, it goes on from that job's last checkpoint."""
            answer = []
            async for _, (message, about) in supervisor.astream(
                {"messages": [("user", question)]} if question else None,
                {"configurable": {"thread_id": job_id}},
                stream_mode="messages",
                subgraphs=True,
                # The default, which writes beside the next step. "exit" would keep nothing of a job that crashes.
                durability="async",
            ):
                if isinstance(message, AIMessageChunk) and (text := message.content):
                    say(agent := about["lc_agent_name"], text)
                    if agent == "leader":
                        answer.append(text)
            return "".join(answer)

        yield job


if __name__ == "__main__":
    serve(open_team)
