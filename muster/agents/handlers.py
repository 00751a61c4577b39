"""The handlers of `mock`, `echo` and `custom` agents, each made from the agent's name and options."""

import pkgutil

from muster.agents.backend import Handler
from muster.exceptions import ConfigError


def mock(agent: str, message_template: str = "{msg}") -> Handler:
    async def fill(message: object) -> str:
        try:
            return message_template.format(msg=message, name=agent)
        except (LookupError, ValueError, AttributeError, TypeError):
            return str(message)

    return fill


def echo(agent: str) -> Handler:
    return mock(agent, "{name} echo: {msg}")


def custom(agent: str, handler: object) -> Handler:
    try:
        handler = pkgutil.resolve_name(handler) if isinstance(handler, str) else handler
    except (ImportError, AttributeError, ValueError):
        handler = None
    if not callable(handler):
        raise ConfigError(f"The handler of {agent!r} must be callable, or name a function as `module:function`.")
    return handler
