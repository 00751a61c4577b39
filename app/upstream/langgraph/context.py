"""What the gateway and our graph tell each other, beside messages."""

from pydantic import BaseModel

FAILURE = "muster_failure"
"""The key of a `custom` frame with the cause of a failure. The servers keep an exception's own text to themselves."""
STOPPED_ON = "stopped_on"
"""The key in the last message's `response_metadata` for the skill that ended the turn."""


class GraphContext(BaseModel, title="Context"):
    """An assistant's context, under the run's. It names models, skills and tools of the graph's config."""

    name: str = "assistant"
    system_prompt: str = ""
    model: str | None = None
    skills: list[str] = []
    tools: list[str] = []
    temperature: float | None = None
    max_tokens: int | None = None
    leading: bool = False
    stop_skills: list[str] = []
