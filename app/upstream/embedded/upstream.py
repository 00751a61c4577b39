"""Runs a turn by handing its thread to an `Agent`."""

from app.auth.caller import Caller
from app.errors import UpstreamError
from app.settings import Settings, name_key
from app.store.database import Database
from app.upstream import frames
from app.upstream.embedded.catalog import EmbeddedCatalog
from app.upstream.embedded.conversion import for_model
from app.upstream.embedded.narrator import Narrator
from app.upstream.embedded.threads import EmbeddedThreads
from app.upstream.protocol import Outcome, Relay, TurnInput
from muster import sse
from muster.agents.agent import Agent
from muster.agents.backend import Turn
from muster.agents.kinds import build_agent
from muster.exceptions import AgentError, ProviderError
from muster.models.client import ModelClient


class EmbeddedUpstream:
    def __init__(self, settings: Settings, database: Database, client: ModelClient) -> None:
        self.catalog = EmbeddedCatalog(settings, database)
        self.threads = EmbeddedThreads(database)
        self._skills = settings.skills
        self._client = client

    async def run_turn(self, caller: Caller, turn: TurnInput, relay: Relay) -> Outcome:
        agent = await self._agent(caller, turn)
        history = await self.threads.read(caller, turn.thread_id)
        known = {message["id"] for message in history}
        new = [message for message in turn.messages if message["id"] not in known]
        narrator = Narrator(turn, relay)
        leading = turn.leading
        try:
            answer = await agent.answer(
                Turn(
                    for_model(history, new, leading=leading is not None),
                    narrator,
                    instructions=leading.skill.body if leading else "",
                    ending_tool=leading.tool if leading else None,
                    stop_skills=turn.stop_skills,
                )
            )
        except (AgentError, ProviderError) as error:
            raise UpstreamError(str(error)) from error

        state = {"messages": [*history, *new, *narrator.messages]}
        closing_frames = (sse.encode("values", state) if turn.sends_values else b"") + frames.END
        return Outcome(
            turn.id, narrator.messages, str(answer.value), closing_frames, answer.truncated, answer.stopped_on
        )

    async def _agent(self, caller: Caller, turn: TurnInput) -> Agent:
        config = await self.catalog.config_of(caller, turn.agent)
        model = None
        if turn.model or config.kind == "model":
            model = self.catalog.model(turn.model or config.model)
        # A skill may have left the folder since the agent was created. A leader has its own in full already.
        skills = [self._skills[name] for name in map(name_key, config.skills) if name in self._skills]
        loadable = [skill for skill in skills if not (turn.leading and skill is turn.leading.skill)]
        return build_agent(config, model, loadable, self._client)
