"""One model call of an agent: which model gets it, what that model is sent, and what is tried when it fails."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from muster.agents.backend import Prompt
from muster.agents.context_window import normalize_history, prompt_room, size_of, without_images
from muster.agents.files import with_images
from muster.agents.skills import Skill, introduce
from muster.cache import ResponseCache
from muster.exceptions import AgentError, ProviderError
from muster.messages import Message, Reply, Tool
from muster.models.chat import schema_format
from muster.models.client import ModelClient
from muster.models.config import ModelConfig
from muster.models.failures import ContextOverflow, ModelUnusable, RequestRefused, ToolsRefused
from muster.models.model import CachedModel, Model, Request
from muster.run.turn import ProviderOutage, Turn
from muster.usage import estimate_tokens

_MAX_SHORTENINGS = 4


class RestartTurn(Exception):
    """A model has failed with half a reply written. The turn begins again, so that a fallback's text replaces it."""


@dataclass(slots=True)
class ModelCaller:
    """The model calls of one turn."""

    client: ModelClient
    models: Sequence[ModelConfig]
    """The agent's own, and then its fallbacks."""
    cache: ResponseCache | None
    system_prompt: str
    skills: Sequence[Skill]
    needs_tools: bool
    verbatim: bool
    prompt: Prompt
    turn: Turn
    own_tools: Sequence[str] = ()
    """The names of Muster's own tools among the agent's. A model that takes no tools goes without them."""
    output_schema: Mapping[str, Any] | None = None
    broke_off: tuple[ModelConfig, ...] = ()

    async def reply(self, history: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        if not self.models[1:]:
            return await self._reply_of(self.models[0], history, tools)
        now, failures = time.monotonic(), []
        untried = [each for each in self.models if each not in self.broke_off]
        untried.sort(key=lambda each: self.client.health(each).down_until > now)
        while untried:
            try:
                return await self._reply_of(config := untried.pop(0), history, tools)
            except (ProviderError, AgentError) as error:
                if self.turn.is_half_written:
                    if not (untried and self.turn.run.replaces_text):
                        raise
                    self.broke_off += (config,)
                    raise RestartTurn from None
                failures.append(error)
        reason = f"Model {self.models[0].name!r} and its fallbacks have failed. {' '.join(map(str, failures))}"
        if outages := [error.outage for error in failures if isinstance(error, ProviderOutage)]:
            raise ProviderOutage(replace(min(outages, key=lambda outage: outage.retry_at), reason=reason))
        raise ProviderError(reason)

    async def complete_internal(self, system_prompt: str, messages: Sequence[Message]) -> str:
        """Return the model's text for a request of Muster's own. No reader of the turn sees it."""
        plain = ModelCaller(
            self.client, self.models, None, system_prompt, (), False, False, Prompt(messages), self.turn
        )
        held, self.turn.holds_text = self.turn.holds_text, True
        try:
            return (await plain.reply(messages, ())).message.text
        finally:
            self.turn.holds_text = held

    def room_in(self, config: ModelConfig) -> int:
        """Return the tokens that a prompt has left after the agent's own system prompt."""
        own = estimate_tokens(self.system_prompt + introduce(self.skills, loadable=config.tool_calls))
        return prompt_room(config, self.client.health(config).longest_prompt) - own

    async def _reply_of(self, config: ModelConfig, history: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        model = await self.client.model(config)
        if self.cache is not None:
            model = CachedModel(model, self.cache, self.turn.run.cache_scope)
        history = list(map(without_images, history)) if config.vision is False else history
        takes_tools = config.tool_calls and not self.client.health(config).refuses_tools
        if tools and takes_tools:
            try:
                return await self._richest_reply(model, history, tools)
            except ToolsRefused:
                takes_tools = False
        if tools and self.needs_tools:
            raise AgentError(f"Model {config.name!r} takes no tools, and this agent has some. Use another model.")
        if self.own_tools:
            lacking = ", ".join(self.own_tools)
            self.turn.warnings.append(f"{self.turn.spec.agent} lacked {lacking}: model {config.name!r} takes no tools.")
        if not (adapt := self.prompt.without_tools):
            return await self._richest_reply(model, history, ())
        adapted = await adapt(replace(self.prompt, messages=history), self.room_in(config), takes_tools)
        return await replace(self, prompt=adapted)._richest_reply(model, adapted.messages, ())

    async def _richest_reply(self, model: Model, history: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        """Ask with the provider's structured output and with the files' images, and without what it then refuses."""
        config, schema, turn = model.config, self.output_schema, self.turn
        has_images = bool(turn.run.files.listed) and any(message.attachments for message in history)
        if schema is None and not has_images:
            return await self._fitted_reply(model, history, tools, self.prompt.response_format)

        health = self.client.health(config)
        is_native = schema != health.refused_schema and (not tools or config.takes_schema_with_tools)
        blind = None if config.sees_images else f"model {config.name!r} has no `vision: true`"
        tries = [(schema if is_native else None, blind), (None, blind)]
        tries += [(None, f"model {config.name!r} refused it")] if has_images and not blind else []
        while True:
            native, refusal = tries.pop(0)
            tries = [each for each in tries if each != (native, refusal)]
            shown = (
                await with_images(history, turn, refusal, config.window, has_tools=bool(tools))
                if has_images
                else history
            )
            try:
                reply = await self._fitted_reply(model, shown, tools, None if native is None else schema_format(native))
            except ProviderError as error:
                # OpenRouter answers 404 for what no endpoint of a model takes.
                if not (tries and isinstance(error, RequestRefused | ModelUnusable | ToolsRefused)):
                    raise
            else:
                if schema is not None and is_native and native is None and refusal == blind:
                    health.refused_schema = schema
                return reply

    async def _fitted_reply(
        self, model: Model, history: Sequence[Message], tools: Sequence[Tool], reply_format: Mapping[str, Any] | None
    ) -> Reply:
        """Where the server says that the prompt is too long, shorten it and ask again."""
        parts = (self.system_prompt, self.prompt.instructions, introduce(self.skills, loadable=bool(tools)))
        system = "\n\n".join(part for part in parts if part)
        if self.verbatim:
            head = [Message.of("system", system)] if system else []
            request = Request([*head, *history], tools, stream=False, response_format=reply_format)
            return await model.complete(request, self.turn)

        config, health = model.config, self.client.health(model.config)
        schemas = estimate_tokens(str(tools)) if self.needs_tools or self.own_tools or self.prompt.answer_tool else 0
        most, tries = health.longest_prompt, 0
        messages = normalize_history(system, history, config, with_tools=bool(tools), reserved=schemas, at_most=most)
        while True:
            try:
                reply = await model.complete(Request(messages, tools, response_format=reply_format), self.turn)
            except ContextOverflow as overflow:
                refused, tries = size_of(messages), tries + 1
                most = int((refused + schemas) * overflow.share_that_fits)
                messages = normalize_history(
                    system, history, config, with_tools=bool(tools), reserved=schemas, at_most=most
                )
                if tries > _MAX_SHORTENINGS or size_of(messages) >= refused:
                    raise ProviderError(
                        f"{overflow} Shorten the message, or use a model with a larger window."
                    ) from None
            else:
                if tries:
                    health.longest_prompt = most
                return reply
