"""The ways to score an answer, from 0 to 1."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from app.evals.cases import Case
from app.evals.numbers import final_number, stated_number


class Score(NamedTuple):
    value: float | None
    """None where the scorer has failed."""
    reason: str


class Scorer(Protocol):
    def fault_in(self, case: Case) -> str | None:
        """Say why this case cannot be scored, before anything is paid for."""

    async def score(self, case: Case, answer: str) -> Score: ...


@dataclass(frozen=True, slots=True)
class Numeric:
    tolerance: float

    def fault_in(self, case: Case) -> str | None:
        if case.expected and all(map(stated_number, case.expected)):
            return None
        return "the expected answer is no number. Write one such as 1234.5, or end the text with #### and the number."

    async def score(self, case: Case, answer: str) -> Score:
        wanted = [number for text in case.expected if (number := stated_number(text))]
        given = final_number(answer)
        is_right = given is not None and any(given.matches(number, self.tolerance) for number in wanted)
        expected = " or ".join(number.written for number in wanted)
        return Score(float(is_right), f"Expected {expected}, and read {given.written if given else 'no number'}.")
