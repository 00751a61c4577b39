"""Hands a thread to an `Agent`. The embedded upstream and our LangGraph graph both answer this way."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.errors import UpstreamError
from app.settings import Settings, name_key
from app.upstream.embedded.conversion import for_model
from app.upstream.messages import ThreadMessage
from app.upstream.protocol import TurnInput
from app.upstream.references import UnknownModel
from muster.agents.agent import Agent
from muster.agents.backend import Answer, Turn
from muster.agents.kinds import AgentConfig, build_agent
from muster.exceptions import AgentError, ProviderError
from muster.models.client import ModelClient
from muster.models.messages import Listener
from muster.models.model import Model


@dataclass(frozen=True, slots=True)
class Engine:
    settings: Settings
    client: ModelClient | None = None
    """None means the running loop's."""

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
        )
        try:
            return await self._agent(config, turn).answer(asked)
        except (AgentError, ProviderError) as error:
            raise UpstreamError(str(error)) from error

    def model(self, name: str | None) -> Model:
        """The model of that name, else the default one, else the first that has its key."""
        models = {model.name: model for model in self.settings.models}
        if name := name or self.settings.default_model:
            if name not in models:
                raise UnknownModel(name, models)
            return models[name]
        for model in models.values():
            if not model.unset_variable():
                return model
        variables = dict.fromkeys(str(model.unset_variable()) for model in models.values())
        raise UpstreamError(f"No model has a key. Set one of {', '.join(variables)} in the environment or in .env.")

    def _agent(self, config: AgentConfig, turn: TurnInput) -> Agent:
        model = self.model(turn.model or config.model) if turn.model or config.kind == "model" else None
        # A skill may have left the folder since the agent was created. A leader has its own in full already.
        skills = [self.settings.skills[name] for name in map(name_key, config.skills) if name in self.settings.skills]
        loadable = [skill for skill in skills if not (turn.leading and skill is turn.leading.skill)]
        return build_agent(config, model, loadable, self.client)
