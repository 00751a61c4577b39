"""Everyone answers at once. In a later round, everyone answers the round before."""

from collections.abc import Collection

from muster.runtime.limits import RunLimits
from muster.runtime.run import Run, by_agent, successes
from muster.strategies.strategy import Rounds, Strategy, Verdict, check_rounds


class Broadcast(Strategy):
    name = "broadcast"

    rounds: Rounds = 1

    def check(self, team: Collection[str], limits: RunLimits) -> None:
        self._need(1, team)
        check_rounds(self.rounds, limits)

    async def play(self, run: Run) -> Verdict:
        message, context = run.prompt, None
        for number in range(1, self.rounds + 1):
            responses = await run.ask_all(message, context)
            run.record({"round": number, "kind": self.name, "responses": by_agent(responses)}, responses)
            if not successes(responses):
                verdict = Verdict.nobody_answered(message, responses)
                continue
            verdict = Verdict("\n\n".join(str(response.value) for response in successes(responses)))
            message, context = (verdict.final, None) if run.max_chars is None else run.cut(verdict.final)
        return verdict
