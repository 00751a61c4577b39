"""An agent as a config file describes it, and the `Agent` that each kind becomes."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveInt, field_validator

from muster.agents.agent import Agent
from muster.agents.skills import Skill
from muster.models.client import ModelClient
from muster.models.model import Model


class AgentConfig(BaseModel):
    """One entry of the config's `agents`."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    name: str = Field(pattern=r"\S")
    kind: Literal["model", "mock"] = "mock"
    description: str = ""
    role: str | None = None
    capabilities: list[str] | str | None = None
    model: str | None = None
    system_prompt: str = ""
    skills: list[str] = []
    temperature: NonNegativeFloat | None = None
    max_tokens: PositiveInt | None = None
    message_template: str = "{msg}"

    @field_validator("kind", mode="before")
    @classmethod
    def _in_any_case(cls, kind: object) -> object:
        return kind.lower() if isinstance(kind, str) else kind


def build_agent(config: AgentConfig, model: Model | None, skills: Sequence[Skill], client: ModelClient | None) -> Agent:
    """`model` and `skills` are what the config's names stand for. A mock uses neither."""
    if config.kind == "model":
        return Agent(
            config.name,
            role=config.role,
            system_prompt=config.system_prompt,
            model=model,
            temperature=config.temperature,
            max_tokens=config.max_tokens,
            capabilities=config.capabilities,
            skills=skills,
            client=client,
        )

    async def fill_template(message: object) -> str:
        try:
            return config.message_template.format(msg=message, name=config.name)
        except (LookupError, ValueError, AttributeError, TypeError):
            return str(message)

    return Agent(config.name, fill_template, role=config.role, capabilities=config.capabilities)
