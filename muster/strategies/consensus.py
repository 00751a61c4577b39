"""Everyone proposes, and everyone votes. A judge decides where the vote does not."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from muster.context import keep_end
from muster.run.budget import RunLimits
from muster.run.context import Response
from muster.run.views import Winner
from muster.strategies.strategy import Run, Strategy, Verdict, by_agent, check_names, chosen, statements, successes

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
        proposals = await run.ask_all(run.prompt, part="proposal")
        run.record({"step": "propose", "responses": by_agent(proposals)}, proposals)

        ballot = f"{run.prompt}\n\n{keep_end(statements(proposals), run.max_chars)}"
        standing = by_agent(successes(proposals))
        question = _VOTE.format(names=" or ".join(standing or run.team))
        votes = await run.ask_all(f"{ballot}\n\n{question}", part="vote")
        run.record({"step": "vote", "votes": by_agent(votes)}, votes, remember=False)

        choices = _choices(successes(votes), run.team)
        counted = Counter(choices.values())
        tally = {name: counted[name] for name in run.team if counted[name]}
        count: dict[str, Any] = {"votes": tally, "unreadable_votes": [voter for voter in choices if not choices[voter]]}
        leaders = [name for name in tally if tally[name] == max(tally.values())]
        if len(leaders) == 1 and (winner := leaders[0]) in standing:
            run.record({"step": "final", "winner": winner, "votes": tally, "response": standing[winner]}, [])
            reason = f"Its proposal got {tally[winner]} of {sum(tally.values())} valid votes."
            return Verdict(
                str(standing[winner]), winner=Winner(agent=winner, decided_by="vote", reason=reason, **count)
            )
        judge = chosen(self.judge, "judge", run.team)
        ruling = await run.ask(judge, f"{ballot}\n\n{_DECIDE}", part="judge")
        run.record({"step": "final", "judge": judge, "votes": tally, "response": ruling.value}, [ruling])
        why = (
            "no vote was valid"
            if not leaders
            else "the vote was tied"
            if leaders[1:]
            else "the favourite had no proposal"
        )
        return Verdict.by(ruling, f"It judged the proposals, as {why}.", **count)


def _choices(votes: Iterable[Response], candidates: Collection[str]) -> dict[str, str | None]:
    """Return the candidate of each voter, or None for a vote that names none."""
    # The longest name that fits is the one meant. Chinese goes on without a space, so only ASCII can extend a name.
    names = "|".join(re.escape(name.casefold()) for name in sorted(candidates, key=len, reverse=True))
    mention = re.compile(rf"vote[:：][\s*`\"'<\[]{{0,8}}?({names})(?![-.]?[a-z0-9_])")
    choices = {}
    for vote in votes:
        text = str(vote.value).strip().casefold()
        meant = {text, *mention.findall(text)}
        choices[vote.agent] = next((name for name in candidates if name.casefold() in meant), None)
    return choices
