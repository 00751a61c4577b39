"""Everyone proposes, and everyone votes. A judge decides where the vote does not."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from muster.context import keep_end
from muster.runtime.limits import RunLimits
from muster.runtime.run import Run, by_agent, successes
from muster.strategies.strategy import Strategy, Verdict, check_names, chosen, statements

# Told only to reply in this form, a small model answers with a sentence.
_VOTE = (
    "Each proposal above begins with its author's name. Vote for the best one: {names}. "
    'Your whole reply must be vote:<agent_name>, with that name filled in. Begin it with "vote:".'
)
_DECIDE = "The vote on these proposals has no winner. As the judge, weigh them, and write the final answer."


class Consensus(Strategy):
    name = "consensus"

    judge: str | None = None

    def check(self, team: Collection[str], limits: RunLimits) -> None:
        self._need(2, team)
        check_names("judge", [self.judge], team)

    async def play(self, run: Run) -> Verdict:
        proposals = await run.ask_all(run.prompt)
        run.record({"step": "propose", "responses": by_agent(proposals)}, proposals)

        ballot = f"{run.prompt}\n\n{keep_end(statements(proposals), run.max_chars)}"
        standing = by_agent(successes(proposals))
        votes = await run.ask_all(f"{ballot}\n\n{_VOTE.format(names=' or '.join(standing or run.team))}")
        run.record({"step": "vote", "votes": by_agent(votes)}, votes, remember=False)

        tally = _count((str(vote.value) for vote in successes(votes)), run.team)
        leaders = [name for name, count in tally.items() if count == max(tally.values())]
        if len(leaders) == 1 and (winner := leaders[0]) in standing:
            run.record({"step": "final", "winner": winner, "votes": tally, "response": standing[winner]}, [])
            return Verdict(str(standing[winner]))
        judge = chosen(self.judge, "judge", run.team)
        ruling = await run.ask(judge, f"{ballot}\n\n{_DECIDE}")
        run.record({"step": "final", "judge": judge, "votes": tally, "response": ruling.value}, [ruling])
        return Verdict.by(ruling)


def _count(votes: Iterable[str], candidates: Collection[str]) -> dict[str, int]:
    """Votes by candidate, without those who got none."""
    # The longest name that fits is the one meant. Chinese goes on without a space, so only ASCII can extend a name.
    names = "|".join(re.escape(name.casefold()) for name in sorted(candidates, key=len, reverse=True))
    mention = re.compile(rf"vote[:：][\s*`\"'<\[]{{0,8}}?({names})(?![-.]?[a-z0-9_])")
    counted: Counter[str | None] = Counter()
    for vote in votes:
        text = vote.strip().casefold()
        meant = {text, *mention.findall(text)}
        counted[next((name for name in candidates if name.casefold() in meant), None)] += 1
    return {name: counted[name] for name in candidates if counted[name]}
