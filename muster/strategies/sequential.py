"""The sequential strategy: the agents answer one after another, each seeing all earlier answers."""

from collections.abc import Collection

from muster.memory import statement
from muster.run.budget import RunLimits
from muster.strategies.strategy import Names, Run, Strategy, Verdict, check_order


class Sequential(Strategy):
    """Asks the agents in `order`. The last agent's reply is the answer."""

    name = "sequential"

    order: Names = []

    def check(self, team: Collection[str], limits: RunLimits) -> None:
        self._need(1, team)
        check_order(self.order, team, limits)

    async def play(self, run: Run) -> Verdict:
        earlier: list[str] = []
        for step, agent in enumerate(order := self.order or run.team, 1):
            message, context = run.cut(*earlier) if earlier else (run.prompt, None)
            response = await run.ask(agent, message, context, part="step", round=step, final=step == len(order))
            run.record({"step": step, "agent": agent, "response": response.value}, [response])
            earlier.append(statement(agent, response.value))
        return Verdict.by(response, "It took the last step.")
