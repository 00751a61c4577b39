"""What a team is: names and their threads. Nothing about it is stored; clients send it with each turn."""

from collections.abc import Mapping
from dataclasses import dataclass

from app.errors import BadRequest
from app.settings import name_key


@dataclass(frozen=True, slots=True)
class Team:
    threads: Mapping[str, str]
    """Each member's thread, under its name as the client spelt it."""

    def __post_init__(self) -> None:
        if len({name_key(name) for name in self.threads}) < len(self.threads):
            raise BadRequest("Two names in the thread map differ only in case or spaces. Keep one of them.")
        if len(set(self.threads.values())) < len(self.threads):
            raise BadRequest("One thread stands under two names in the thread map. Give each agent its own.")

    def member(self, name: str) -> str:
        """The map's spelling of `name`."""
        for member in self.threads:
            if name_key(member) == name_key(name):
                return member
        raise BadRequest(f"{name!r} has no thread in the map. Pick one of {', '.join(self.threads)}.")

    def without(self, *names: str) -> list[str]:
        return [member for member in self.threads if member not in names]

    def threads_without(self, *names: str) -> list[str]:
        return [self.threads[member] for member in self.without(*names)]


def check_size(members: int, limit: int) -> None:
    if members > limit:
        raise BadRequest(f"A team has at most {limit} agents, leader included, and this one has {members}.")
