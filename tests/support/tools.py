"""Config entries for agents that have the tools of `tool_server.py`."""

import sys

from tests.support.forked import PYTHON
from tests.support.processes import ROOT
from tests.support.scripted_model import Reply, ending, tool_call

SERVER = (sys.executable, str(ROOT / "tests/support/tool_server.py"))
SHOP = {"name": "shop", "command": PYTHON[0], "args": [*PYTHON[1:], SERVER[1]]}


def with_tools(servers=(SHOP,), **agents):
    """The sections for the config. Each keyword is an agent, with its `tools`."""
    entries = [
        {"name": name, "kind": "model", "system_prompt": f"I am {name}.", "tools": tools}
        for name, tools in agents.items()
    ]
    return {"tool_servers": list(servers), "agents": entries}


def uses(**arguments):
    """One reply that calls each of these tools."""
    return Reply([*(tool_call(n, *each) for n, each in enumerate(arguments.items())), *ending("tool_calls")])


def results_in(call):
    """The latest tool results that a model call was sent."""
    spoke = max(at for at, message in enumerate(call.messages) if message["role"] == "assistant")
    return [message["content"] for message in call.messages[spoke:] if message["role"] == "tool"]


def offered_in(call):
    return [tool["function"]["name"] for tool in call.body.get("tools", ())]
