"""Composes notices, and posts them: stored first, then delivered to every thread that is free."""

from collections.abc import Collection, Sequence
from typing import TypedDict

from sqlalchemy import Connection

from app.store import inbox
from app.store.inbox import Notice
from app.store.messages import Quotable
from app.teams.dispatch import Dispatch
from app.teams.team import Team
from app.teams.wording import Wording
from app.upstream.messages import Kind, announced
from app.upstream.protocol import Outcome, Threads


class Report(TypedDict):
    """Whom to tell if a specialist's turn fails. It is stored with the turn, so that it outlives the process."""

    task: str
    thread_ids: list[str]


class Notices:
    """A notice takes its id from its turn, so that posting it again adds nothing."""

    def __init__(self, wording: Wording, threads: Threads) -> None:
        self._wording = wording
        self._threads = threads

    def post(
        self,
        db: Connection,
        owner: str,
        notices: Sequence[Notice],
        freed: Collection[str] = (),
        answer: Quotable | None = None,
    ) -> None:
        """`freed` are threads whose turn has just ended, and which now get what was held back for them."""
        if recipients := inbox.post(db, owner, notices, answer) | set(freed):
            self._threads.deliver(db, owner, recipients)

    def request(self, turn_id: str, team: Team, leader: str, message: str) -> Notice:
        text = self._wording.request.format(message=message)
        return Notice(announced(f"{turn_id}-request", text, Kind.REQUEST, leader), team.threads_without(leader))

    def dispatches(self, turn_id: str, team: Team, leader: str, dispatches: Sequence[Dispatch]) -> list[Notice]:
        return [
            Notice(
                announced(
                    f"{turn_id}-dispatch-{number}",
                    self._wording.dispatch.format(agent=agent, task=task),
                    Kind.DISPATCH,
                    leader,
                ),
                team.threads_without(leader, agent),
            )
            for number, (agent, task) in enumerate(dispatches)
        ]

    def result(self, turn_id: str, team: Team, agent: str, task: str, outcome: Outcome) -> Notice:
        answer = outcome.question or outcome.text
        text = self._wording.of(outcome).notice.format(agent=agent, task=task, answer=answer, skill=outcome.stopped_on)
        text += self._wording.truncated if outcome.truncated else ""
        return Notice(announced(f"{turn_id}-result", text, Kind.RESULT, agent), team.threads_without(agent))

    def failure(self, turn_id: str, agent: str, report: Report, reason: Exception) -> Notice:
        text = self._wording.failed.format(agent=agent, task=report["task"], reason=reason)
        return Notice(announced(f"{turn_id}-failure", text, Kind.FAILURE, agent), report["thread_ids"])
