"""Teams for the coordinator's tests."""

import asyncio
import sys

from muster import Agent, AgentCoordinator


class Scripted:
    """A handler that gives its replies in turn, the last one again and again. It raises those that are errors."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.messages = []
        self.contexts = []

    async def __call__(self, message, context):
        self.messages.append(message)
        self.contexts.append([each["content"] for each in context])
        reply = self.replies.pop(0) if self.replies[1:] else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        return reply


async def never(_message):
    await asyncio.Event().wait()


def team_of(coordinator=None, /, **handlers):
    """Each keyword is an agent: its handler, or what it always replies."""
    coordinator = AgentCoordinator() if coordinator is None else coordinator
    for name, handler in handlers.items():
        coordinator.register_agent(Agent(name, handler if callable(handler) else Scripted(handler)))
    return coordinator


def on_model(model, *names, **options):
    """Config entries of agents that call the scripted model under their own names."""
    served = {"kind": "openai", "base_url": model.url, "api_key": "k", "retries": 0}
    return [{"name": name, "system_prompt": f"I am {name}."} | served | options for name in names]


def echoes(*names):
    return [{"name": name, "kind": "echo"} for name in names]


def python(code, *args, **options):
    """The options of a `cli` agent that runs this code."""
    return {"kind": "cli", "command": sys.executable, "args": ["-c", f"import sys; {code}", *args]} | options
