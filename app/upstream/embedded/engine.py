"""Hands a thread to an `Agent`. The embedded upstream and our LangGraph graph both answer this way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from app.errors import UpstreamError
from app.settings import Settings
from app.upstream.embedded.conversion import for_model
from app.upstream.messages import ThreadMessage
from app.upstream.protocol import TurnInput
from app.upstream.references import UnknownModel
from muster.agents.agent import Agent
from muster.agents.backend import Answer, Turn, error_in, error_text
from muster.agents.builder import Builder
from muster.agents.kinds import AgentConfig
from muster.exceptions import AgentError, ConfigError, ProviderError
from muster.models.messages import Listener
from muster.models.model import Model, choose_model
from muster.security import masked


@dataclass(frozen=True, slots=True)
class Engine:
    settings: Settings
    builder: Builder

    async def answer(
        self, config: AgentConfig, history: Sequence[ThreadMessage], turn: TurnInput, listener: Listener
    ) -> Answer:
        """The agent's answer to `history` followed by the turn's messages. Raises `UpstreamError`."""
        leading = turn.leading
        asked = Turn(
            for_model(history, turn.messages, leading=leading is not None),
            listener,
            instructions=leading.skill.body if leading else "",
            ending_tool=leading.tool if leading else None,
            stop_skills=turn.stop_skills,
            has_room=turn.has_room,
        )
        agent = self._agent(config, turn)
        try:
            answer = await agent.answer(asked)
        except (AgentError, ProviderError) as error:
            raise UpstreamError(str(error)) from error
        except Exception as error:
            if agent.handler is None:
                raise
            raise UpstreamError(f"Agent {agent.name!r} failed: {masked(error_text(error))}") from error
        if failure := error_in(answer.value):
            raise UpstreamError(f"Agent {agent.name!r} failed: {failure}")
        if (
            not agent.calls_model
            and not answer.usage.total_tokens
            and (answer.value is None or not str(answer.value).strip())
        ):
            raise UpstreamError(f"Agent {agent.name!r} gave an empty answer.")
        return answer

    def model(self, name: str | None) -> Model:
        """The model of that name, else the default one, else the first that has its key."""
        models, name = self.settings.models, name or self.settings.default_model
        try:
            model = choose_model(models, name)
        except LookupError:
            raise UnknownModel(str(name), [model.name for model in models]) from None
        if not name and model.unset_variable():
            variables = dict.fromkeys(str(model.unset_variable()) for model in models)
            raise UpstreamError(f"No model has a key. Set one of {', '.join(variables)} in the environment or in .env.")
        return model

    def _agent(self, config: AgentConfig, turn: TurnInput) -> Agent:
        settings = self.settings
        # A leader has its own skill in full already.
        skills = {
            key: skill for key, skill in settings.skills.items() if not (turn.leading and skill is turn.leading.skill)
        }
        builder = replace(self.builder, skills=skills, lenient=False)
        if config.kind == "model":
            config = config.model_copy(update={"model": self.model(turn.model or config.model).name})
        elif turn.model:
            self.model(turn.model)  # An unknown one is refused, whoever is asked.
        try:
            return builder.build(config, builder.resolver({each.name: each for each in settings.agents}))
        except ConfigError as error:  # A tool server has left the config since the agent was created.
            raise UpstreamError(f"Agent {config.name!r} cannot be used. {error}") from None
