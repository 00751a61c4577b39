"""The relay strategy: the agents take turns to improve one draft."""

from collections.abc import Collection

from muster.run.budget import RunLimits
from muster.run.context import Response
from muster.strategies.strategy import Names, Rounds, Run, Strategy, Verdict, check_order, check_rounds, successes

_IMPROVE = "Improve this draft for the task above. Reply with the whole improved draft, and nothing else."


class Relay(Strategy):
    """Passes a draft along `order`, for `rounds` rounds or until a round leaves it unchanged."""

    name = "relay"

    rounds: Rounds = 2
    order: Names = []

    def check(self, team: Collection[str], limits: RunLimits) -> None:
        self._need(2, self.order or team)
        check_order(self.order, team, limits)
        check_rounds(self.rounds, limits)

    async def play(self, run: Run) -> Verdict:
        draft = run.prompt
        for number in range(1, self.rounds + 1):
            first_draft = draft
            responses: list[Response] = []
            for agent in self.order or run.team:
                message, context = run.cut(f"The current draft:\n{draft}", _IMPROVE)
                response = await run.ask(agent, message, context, part="draft", round=number, final=True)
                responses.append(response)
                if response.stop:
                    break
                draft = draft if response.error else str(response.value)
            steps = [{"step": at, "agent": each.agent, "response": each.value} for at, each in enumerate(responses, 1)]
            converged = draft == first_draft and bool(successes(responses))
            run.record({"round": number, "kind": self.name, "steps": steps, "converged": converged}, responses)
            if draft == first_draft:
                break
        drafts = successes(run.responses)
        return (
            Verdict.by(drafts[-1], "It wrote the last draft.") if drafts else Verdict.nobody_answered(draft, responses)
        )
