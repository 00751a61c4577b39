"""Has a model do one small job with a tool, which costs some tokens, and says what worked."""

import secrets
import time

from app.upstream.protocol import Finding
from muster.agents.agent import Agent
from muster.agents.backend import Prompt, answer_alone
from muster.exceptions import AgentError, ProviderError
from muster.models.client import ModelClient
from muster.models.config import ModelConfig
from muster.run.turn import Answer

_TASK = "Call the tool door_code for the door 'front'. Then tell me that code."


async def try_model(client: ModelClient, model: ModelConfig) -> Finding:
    code, doors = str(1000 + secrets.randbelow(9000)), []

    def door_code(door: str) -> str:
        """Return the code that opens a door."""
        doors.append(door)
        return code

    async def ask(message: str, *, with_tool: bool) -> Answer:
        tools = [door_code] if with_tool else []
        agent = Agent("doctor", model=model, tools=tools, tool_limits={"tool_rounds": 2}, client=client)
        return await answer_alone(agent.name, agent.answer, Prompt.of(message, None, verbatim=False))

    began, name = time.monotonic(), f"Model {model.name!r}"
    try:
        try:
            answer = await ask(_TASK, with_tool=True)
        except AgentError as error:
            if doors:
                return Finding("warn", "model", f"{name} calls a tool, and then gives no answer. {error}")
            await ask("Say hello.", with_tool=False)
            return Finding(
                "warn", "model", f"{name} answers, and takes no tools. It can lead, but no agent with tools can use it."
            )
    except ProviderError as error:
        return Finding(
            "FAIL", "model", f"{name} calls a tool, and refuses its result. {error}" if doors else str(error)
        )

    usage = answer.usage
    cost = f"cost {usage.cost:.2g}" if usage.cost else "no price"
    tokens = f"{'about ' * usage.estimated}{usage.total_tokens} tokens"
    figures = f"({time.monotonic() - began:.1f} s, {tokens}, {cost}, a window of {model.window:,})"
    if not doors:
        return Finding("warn", "model", f"{name} answers, but did not call the tool that it was told to {figures}")
    if code not in answer.value:
        return Finding("warn", "model", f"{name} calls a tool, but left its result out of the answer {figures}")
    return Finding("ok", "model", f"{name} calls a tool, and answers from its result {figures}")
