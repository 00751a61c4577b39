"""Fills a request in from the config's team that it names."""

from collections.abc import Sequence

from app.errors import NotFound
from app.run_options import NamedTeam, RunOptions
from app.runs.requests import RunRequest
from app.settings import name_key


class UnknownTeam(NotFound):
    phrase = "team not found"

    def __init__(self, name: str, teams: Sequence[NamedTeam]) -> None:
        known = ", ".join(team.name for team in teams)
        remedy = f"Use one of: {known}." if known else "List some under `teams` in the config."
        super().__init__(f"There is no team {name[:100]!r}. {remedy}")


def team_named(teams: Sequence[NamedTeam], name: str) -> NamedTeam:
    for team in teams:
        if name_key(team.name) == name_key(name):
            return team
    raise UnknownTeam(name, teams)


def with_its_team(request: RunRequest, teams: Sequence[NamedTeam]) -> RunRequest:
    """What the request sets itself beats the team's, but for the budget, which it can only lower."""
    if request.team is None:
        return request
    team = team_named(teams, request.team)
    taken = {name: getattr(team, name) for name in RunOptions.model_fields.keys() - request.model_fields_set}
    return request.model_copy(update=taken | {"team": team.name, "budget": request.budget.under(team.budget)})
