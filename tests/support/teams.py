"""Teams for the coordinator's tests."""

import asyncio
import sys

import psutil

from muster import Agent, AgentCoordinator
from tests.support import clock
from tests.support.client import eventually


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


async def too_slow(_message):
    """A handler that outlasts any timeout, as the clock runs fast while it is waited for."""
    await clock.fly()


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


def sleeper():
    """A `cli` agent that starts a child, names a folder after both their ids, and waits."""
    child = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)'])"
    return python(f"import os, subprocess; p = {child}; os.mkdir(f'pids {{os.getpid()}} {{p.pid}}'); p.wait()")


async def sleepers_ids(folder):
    [marker] = await eventually(lambda: asyncio.to_thread(lambda: list(folder.glob("pids *"))))
    return list(map(int, marker.name.split()[1:]))


async def have_ended(pids):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return await eventually(lambda: asyncio.to_thread(lambda: all(map(ended, pids))))
