"""The backend that calls an outside agent over the A2A protocol. The SDK is imported on the first call."""

import logging
import os
from dataclasses import dataclass
from typing import Any

from muster import extras
from muster.agents.backend import Prompt
from muster.agents.kinds import AgentConfig
from muster.run.turn import Answer, Turn
from muster.usage import Usage


async def with_sdk(module: str) -> Any:
    """Import a module that needs the SDK. Raises `ConfigError` where that is not installed."""
    # The SDK's logs and spans contain addresses and messages, and so secrets and users' text.
    logging.getLogger("a2a").setLevel(logging.CRITICAL)
    os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
    return await extras.load(module, "a2a")


@dataclass(frozen=True, slots=True)
class A2ABackend:
    """A backend that hands each turn to an outside agent over the A2A protocol."""

    config: AgentConfig

    async def answer(self, prompt: Prompt, turn: Turn) -> Answer:
        module = await with_sdk("muster.agents.a2a.task")
        answer: Answer = await module.RemoteTask(self.config, turn).answer(prompt)
        return answer

    def estimate(self, prompt: Prompt) -> Usage:
        """Return no usage: an outside agent's spending does not count against the run."""
        return Usage()
