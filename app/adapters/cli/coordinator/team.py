"""`muster run` and `muster agents`. They work in this process, and store nothing."""

import logging
from dataclasses import dataclass
from typing import Any

from app.adapters.text import printable, printable_json
from app.agents.factory import builder_for, configured_coordinator, open_builder
from app.demo import open_model_client, with_demo
from app.settings import Settings
from muster.exceptions import AgentError, BudgetExceeded
from muster.strategies.execution import Execution

logger = logging.getLogger(__name__)

_ROUNDS = 3


async def run_team(
    settings: Settings, prompt: str, strategy: str | None, options: dict[str, Any], output: "Output"
) -> None:
    """Run the strategy, and print its result. If it gives no answer, raise the cause afterwards."""
    settings = with_demo(settings)
    async with open_model_client(settings) as client, open_builder(settings, client) as builder:
        coordinator = configured_coordinator(settings, builder)
        if coordinator.default_rounds is None:
            coordinator.default_rounds = _ROUNDS
        execution = coordinator.prepare(prompt, strategy, options)
        try:
            result = await execution.result()
        except BudgetExceeded as error:
            stopped = {"error": "budget exceeded", "detail": str(error), "partial": error.partial, "meta": error.meta}
            output.show(stopped, execution)
            raise
    output.show(result, execution)
    if result["meta"]["status"] == "failed":
        raise AgentError(result["meta"]["error"])


@dataclass(frozen=True, slots=True)
class Output:
    """Prints the result of `muster run`, as its output flags ask."""

    as_json: bool
    usage: bool
    trace: bool

    def show(self, result: dict[str, Any], execution: Execution) -> None:
        meta = result["meta"]
        if self.as_json:
            print(printable_json(result))
        else:
            print(f"== strategy: {meta['strategy']} ==")
            for number, record in enumerate(execution.run.records, 1):
                print(f"--- step {number} ---")
                print(printable_json(record))
            if meta["status"] != "failed":
                print(f"== FINAL ==\n{printable(result['final'])}")
            if self.usage:
                print("== USAGE ==")
                print(printable_json(meta["usage"]))
        if self.trace and execution.trace:
            print("== TRACE ==")
            print(printable_json(execution.trace.to_dict()))
        for warning in meta.get("warnings", ()):
            logger.warning("%s", warning)


def show_agents(settings: Settings, *, as_json: bool) -> None:
    described = [agent.describe() for agent in configured_coordinator(settings, builder_for(settings)).agents]
    if as_json:
        print(printable_json(described))
    else:
        for each in described:
            print(printable_json(each, indent=None))
