"""Everyone answers, round after round, hearing the others. A judge then decides."""

from collections.abc import Collection

from muster.context import build_context
from muster.runtime.limits import RunLimits
from muster.runtime.run import Run, by_agent, together
from muster.strategies.strategy import Rounds, Strategy, Verdict, check_names, check_rounds, chosen, statements

_VERDICT = "You are the judge of this debate. Weigh the statements above, and give the final answer to the question."


class Debate(Strategy):
    name = "debate"
    reads_memory = True

    rounds: Rounds = 3
    judge: str | None = None

    def check(self, team: Collection[str], limits: RunLimits) -> None:
        self._need(2, team)
        check_rounds(self.rounds, limits)
        check_names("judge", [self.judge], team)

    async def play(self, run: Run) -> Verdict:
        for number in range(1, self.rounds + 1):
            if len(run.transcript) < len(run.said) - 1:
                run.warnings.append("The debate outgrew the memory, so its oldest statements were not heard.")
            responses = await together(run.ask(name, run.prompt, _heard_by(name, run)) for name in run.team)
            run.record({"round": number, "kind": self.name, "responses": by_agent(responses)}, responses)
        judge = chosen(self.judge, "judge", run.team)
        ruling = await run.ask(judge, *run.cut(statements(responses), _VERDICT))
        run.record({"step": "judge", "agent": judge, "response": ruling.value}, [ruling])
        return Verdict.by(ruling)


def _heard_by(agent: str, run: Run) -> list[dict[str, str]]:
    if run.policy is None:
        return run.transcript.to_chat(with_speaker=True)
    return build_context(run.prompt, run.transcript.all(), run.policy, agent)
