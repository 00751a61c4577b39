"""Everyone answers, round after round, hearing the others. A judge then decides."""

from collections.abc import Collection

from muster.context import build_context
from muster.run.budget import RunLimits
from muster.strategies.strategy import (
    Rounds,
    Run,
    Strategy,
    Verdict,
    by_agent,
    check_names,
    check_rounds,
    chosen,
    gather_in_order,
    statements,
)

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
            asked = (
                run.ask(name, run.prompt, _heard_by(name, run), part="statement", round=number) for name in run.team
            )
            responses = await gather_in_order(asked)
            run.record({"round": number, "kind": self.name, "responses": by_agent(responses)}, responses)
        judge = chosen(self.judge, "judge", run.team)
        ruling = await run.ask(judge, *run.cut(statements(responses), _VERDICT), part="judge", final=True)
        run.record({"step": "judge", "agent": judge, "response": ruling.value}, [ruling])
        return Verdict.by(ruling, "It judged the debate.")


def _heard_by(agent: str, run: Run) -> list[dict[str, str]]:
    if run.policy is None:
        return run.transcript.to_chat(with_speaker=True)
    return build_context(run.prompt, run.transcript.all(), run.policy, agent)
