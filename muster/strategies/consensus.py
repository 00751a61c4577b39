"""The consensus strategy: all agents propose an answer and vote. A judge decides if the vote has no winner."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from muster.context import keep_end
from muster.run.budget import RunLimits
from muster.run.views import Winner
from muster.strategies.strategy import Run, Strategy, Verdict, by_agent, check_names, chosen, statements, successes

# Told only to reply in this form, a small model answers with a sentence.
_VOTE = (
    "Each proposal above begins with its author's name. Vote for the best one: {names}. "
    'Your whole reply must be vote:<agent_name>, with that name filled in. Begin it with "vote:".'
)
_DECIDE = "The vote on these proposals has no winner. As the judge, weigh them, and write the final answer."
_PICKS = (
    r"(?:vot(?:e|es|ing)\s(?:for|goes to|is(?: for)?)|i vote|choose|pick|prefer|select|(?:choice|winner|best) is"
    r"|投票?给|选择?)[:：]?"
)
_PRAISES = r"\s?(?:is (?:the )?(?:best|better|strongest|winner)|wins|gets my vote|最好|更好)"
_NEGATED = re.compile(
    r"(?:\b(?:never|not|cannot|than|instead of)\b|n['’]t|不)(?:(?!\b(?:so|but)\b)[^.,;:!?。，；\n]){0,20}$"
)
_SENTENCE_CONTINUES = re.compile(r"['’](?!s\b)|\s(?!(?:is|has|was|and|or|over|because|as|since|for|wins|gets)\b)[a-z]")


class Consensus(Strategy):
    """Picks the proposal with the most votes. If there is no such proposal, `judge` writes the answer."""

    name = "consensus"

    judge: str | None = None

    def check(self, team: Collection[str], limits: RunLimits) -> None:
        self._need(2, team)
        check_names("judge", [self.judge], team)

    async def play(self, run: Run) -> Verdict:
        proposals = await run.ask_all(run.prompt, part="proposal", final=True)
        run.record({"step": "propose", "responses": by_agent(proposals)}, proposals)

        ballot = f"{run.prompt}\n\n{keep_end(statements(proposals), run.max_chars)}"
        valid_proposals = by_agent(successes(proposals))
        question = _VOTE.format(names=" or ".join(valid_proposals or run.team))
        votes = await run.ask_all(f"{ballot}\n\n{question}", part="vote")
        run.record({"step": "vote", "votes": by_agent(votes)}, votes, remember=False)

        choices = {vote.agent: choice_in(str(vote.value), run.team) for vote in successes(votes)}
        counted = Counter(choices.values())
        tally = {name: counted[name] for name in run.team if counted[name]}
        count: dict[str, Any] = {"votes": tally, "unreadable_votes": [voter for voter in choices if not choices[voter]]}
        leaders = [name for name in tally if tally[name] == max(tally.values())]
        if len(leaders) == 1 and (winner := leaders[0]) in valid_proposals:
            run.record({"step": "final", "winner": winner, "votes": tally, "response": valid_proposals[winner]}, [])
            reason = f"Its proposal got {tally[winner]} of {sum(tally.values())} valid votes."
            won = Winner(agent=winner, decided_by="vote", reason=reason, **count)
            return Verdict(
                str(valid_proposals[winner]), winner=won, given_by=[each for each in proposals if each.agent == winner]
            )
        judge = chosen(self.judge, "judge", run.team)
        ruling = await run.ask(judge, f"{ballot}\n\n{_DECIDE}", part="judge", final=True)
        run.record({"step": "final", "judge": judge, "votes": tally, "response": ruling.value}, [ruling])
        why = (
            "no vote was valid"
            if not leaders
            else "the vote was tied"
            if leaders[1:]
            else "the favourite had no proposal"
        )
        return Verdict.by(ruling, f"It judged the proposals, as {why}.", **count)


def choice_in(ballot: str, candidates: Collection[str]) -> str | None:
    """Return the one candidate that a ballot names or, of several, the one that it clearly picks."""
    text, by_key = ballot.strip().casefold(), {name.casefold(): name for name in reversed(list(candidates))}
    # The longest name that fits is the one meant. Chinese goes on without a space, so only ASCII can extend a name.
    names = "|".join(map(re.escape, sorted(by_key, key=len, reverse=True)))
    name = rf"(?<![a-z0-9_])(?<![a-z0-9_][-.'’])({names})(?![-.]?[a-z0-9_])"
    marked = r"""[\s*`"'<\[@]{0,8}?(?:agent\s)?"""

    def picked_by(pattern: str) -> set[str]:
        found = (each for each in re.finditer(pattern, text) if not _NEGATED.search(text[: each.start()][-60:]))
        return {each[1] for each in found if not (each[1] == "a" and "vote:" not in each[0] and _is_a_word(each))}

    named = {each[1] for each in re.finditer(name, text) if not _is_a_word(each)}
    picks = (
        rf"""vote[*"'\s]{{0,4}}[:：]{marked}{name}""",
        rf"{_PICKS}{marked}{name}",
        rf"{name}{marked}(?:['’]s \w+)?{_PRAISES}",
    )
    in_form, in_words, praised = map(picked_by, picks)
    chosen = (in_form | in_words) or praised or named
    return by_key[chosen.pop()] if len(chosen) == 1 else None


def _is_a_word(mention: re.Match[str]) -> bool:
    """Return whether a match of the agent name `a` or `i` is just the English word."""
    return mention[1] in ("a", "i") and bool(_SENTENCE_CONTINUES.match(mention.string, mention.end(1)))
