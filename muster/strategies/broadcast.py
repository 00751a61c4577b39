"""The broadcast strategy: all agents answer at once, and each later round responds to the previous round's answers."""

from collections.abc import Collection

from muster.run.budget import RunLimits
from muster.run.views import Winner
from muster.strategies.strategy import Rounds, Run, Strategy, Verdict, by_agent, check_rounds, successes


class Broadcast(Strategy):
    """Asks every agent at once, for `rounds` rounds, and joins the last round's answers."""

    name = "broadcast"

    rounds: Rounds = 1

    def check(self, team: Collection[str], limits: RunLimits) -> None:
        self._need(1, team)
        check_rounds(self.rounds, limits)

    async def play(self, run: Run) -> Verdict:
        message, context = run.prompt, None
        for number in range(1, self.rounds + 1):
            is_final = number == self.rounds and len(run.team) == 1
            responses = await run.ask_all(message, context, part="answer", round=number, final=is_final)
            run.record({"round": number, "kind": self.name, "responses": by_agent(responses)}, responses)
            if not successes(responses):
                verdict = Verdict.nobody_answered(message, responses)
                continue
            answers = successes(responses)
            reason = f"It is all the answers of round {number}."
            winner = Winner(agent=None if answers[1:] else answers[0].agent, decided_by="answer", reason=reason)
            verdict = Verdict("\n\n".join(str(response.value) for response in answers), winner=winner, given_by=answers)
            message, context = (verdict.final, None) if run.max_chars is None else run.cut(verdict.final)
        return verdict
