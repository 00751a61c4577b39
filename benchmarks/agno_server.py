"""The peer: the same team as an Agno `Team`, served by `AgentOS`. Runs in an environment of its own."""

import argparse

import uvicorn
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai.like import OpenAILike
from agno.os import AgentOS
from agno.team import Team

from benchmarks.script import SPECIALISTS, persona_of

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--model-url", required=True)
    parser.add_argument("--database", required=True)
    parser.add_argument("--members", nargs="+", default=SPECIALISTS)
    parser.add_argument("--history-runs", type=int, default=0, help="earlier runs that its leader is sent")
    flags = parser.parse_args()

    model = OpenAILike(id="scripted", base_url=flags.model_url, api_key="none")
    members = [
        Agent(id=name, name=name, instructions=persona_of(name), model=model, telemetry=False) for name in flags.members
    ]
    team = Team(
        id="desk",
        members=members,
        model=model,
        db=SqliteDb(db_file=flags.database),
        store_member_responses=True,
        telemetry=False,
        **({"add_history_to_context": True, "num_history_runs": flags.history_runs} if flags.history_runs else {}),
    )
    uvicorn.run(AgentOS(teams=[team], telemetry=False).get_app(), host="127.0.0.1", port=flags.port)
