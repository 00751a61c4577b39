"""The builder of this process's agents, with the model client and the tool servers that they share."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from app.observing import metrics
from app.settings import Settings
from muster.agents.builder import Builder
from muster.models.client import ModelClient
from muster.tools.grants import ToolServers


def builder_for(settings: Settings, client: ModelClient | None = None) -> Builder:
    """Its tool servers start when they are first used, and stop with the event loop."""
    # The default may be one of DeerFlow's models, which only DeerFlow can call.
    default = next((model.name for model in settings.models if model.name == settings.default_model), None)
    servers = ToolServers.of(settings.tool_servers)
    return Builder(settings.models, default, settings.skills, client, servers, settings.limits, lenient=True)


@asynccontextmanager
async def open_builder(settings: Settings, client: ModelClient) -> AsyncIterator[Builder]:
    """Leaving this stops the tool servers."""
    entries = (entry for agent in settings.agents for entry in agent.with_inline_backends())
    metrics.name_models([*(model.name for model in settings.models), *(each.model for each in entries if each.model)])
    builder = builder_for(settings, client)
    async with aclosing(builder.tool_servers):
        yield builder
