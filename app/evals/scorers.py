"""The ways to score an answer, from 0 to 1, that call no model."""

import pkgutil
import re
import runpy
import sys
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, SupportsFloat

from app.evals.cases import Case
from muster.concurrency import call_either
from muster.exceptions import ConfigError
from muster.json_schema import checked_schema
from muster.security import error_text
from muster.strategies.strategy import InvalidOutput, OutputSchema
from muster.validation import read_json

_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?|(?<!\.)\.\d{1,100}"
_NUMBER = re.compile(
    rf"""(?P<minus>(?<![\w)%-])-[$€£¥]?)?
    (?<![A-Za-z\d^])(?:(?P<whole>\d{{1,100}})\ +(?=\d\d?/[1-9]\d?(?![.,]?\d)))?
    (?P<digits>{_DIGITS})(?P<exponent>[eE][-+]?\d{{1,3}}\b)?
    (?:\ ?/\ ?(?P<divisor>[1-9]\d{{0,99}})(?![.,]?\d))?
    (?P<percent>\ ?(?:%|percent\b))?""",
    re.X,
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}")
_BEFORE_A_FRACTION = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞]|\\[dt]?frac)")
_DECORATION = re.compile(r"\\[,!]|\\(?=[$%])|\*\*|`")
_SYMBOLS = str.maketrans({"−": "-", "²": "^2", "³": "^3"})
_NO_LIST_ITEM = r"(?!\d+[.)][ ]+\w)"
_MARKS = (
    re.compile(rf"(?:^|(?<=\S) )[ \t]*+####[ \t]*+{_NO_LIST_ITEM}([-$€£¥.]*\d.*)", re.M),
    re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}"),
    # Models also write "Answer:" before their working, so here the number must come at once, and begin no sum.
    re.compile(
        rf"""(?:\banswer(?:\ is\b:?|\ ?[:=])|答案[是为:]:?)[ \t]*+(?:\n\s*+{_NO_LIST_ITEM})?
        (?:about\ |approximately\ )?([-$€£¥.]*\d[\d,./]*+(?:\ \d+/\d+|e[-+]?\d+)?+(?:\ ?%|\ percent)?+)
        (?!\ ?[-+*/x×=]\ ?[$\d])""",
        re.I | re.X,
    ),
)
"""The ways to point at an answer, surest first. A numbered heading or list item is not one."""

_NO_EXPECTED = "there is no expected answer. Put it in a field called expected or answer."


class Number(NamedTuple):
    value: Fraction
    is_percent: bool
    written: str

    def matches(self, other: "Number", tolerance: float) -> bool:
        """Where only one has a percent sign, 50% matches both 50 and 0.5."""
        pairs = [(self.value, other.value)]
        if self.is_percent != other.is_percent:
            pairs.append((self.value / 100, other.value) if self.is_percent else (self.value, other.value / 100))
        return any(abs(ours - theirs) <= Fraction(str(tolerance)) for ours, theirs in pairs)


def final_number(text: str) -> Number | None:
    """Return the number after the last `####`, `\\boxed` or "answer is", or else the last number of the text."""
    text = _plain(text)
    for mark in _MARKS:
        for found in reversed(list(mark.finditer(text))):
            # Of "3 * 6 = 18" the result counts.
            if number := _NUMBER.search(found[1].rpartition("=")[2]):
                return _read(number)
    numbers = list(_NUMBER.finditer(text))
    return _read(numbers[-1]) if numbers else None


def stated_number(text: str) -> Number | None:
    """Return the number of a text that is nothing else, or whose last `####` is followed by nothing else."""
    found = _NUMBER.fullmatch(_plain(text).rpartition("####")[2].strip().lstrip("$€£¥").removesuffix("."))
    return _read(found) if found else None


def _plain(text: str) -> str:
    text = _BEFORE_A_FRACTION.sub(" ", text.translate(_SYMBOLS))
    text = unicodedata.normalize("NFKC", text).replace("\N{FRACTION SLASH}", "/").replace("{,}", ",")
    return _DECORATION.sub("", _LATEX_FRACTION.sub(r"\1/\2", text))


def _read(found: re.Match[str]) -> Number:
    value = Fraction(found["digits"].replace(",", "") + (found["exponent"] or "")) / int(found["divisor"] or 1)
    value += int(found["whole"] or 0)
    return Number(-value if found["minus"] else value, bool(found["percent"]), found[0])


class Score(NamedTuple):
    value: float
    reason: str


class ScorerFailed(Exception):
    """The answer has no score, which is not the same as 0."""


class Scorer(Protocol):
    def problem_with(self, case: Case) -> str | None:
        """Say why this case cannot be scored, before anything is paid for."""

    async def score(self, case: Case, answer: str) -> Score:
        """Raises `ScorerFailed`, or a `DSMAError`."""


def usual_scorer(cases: Sequence[Case]) -> str:
    """Go by the majority, so that one mistyped number is refused and does not change the scorer."""
    return "numeric" if 2 * sum(not Numeric().problem_with(case) for case in cases) > len(cases) else "exact"


class Exact:
    def problem_with(self, case: Case) -> str | None:
        return None if case.expected else _NO_EXPECTED

    async def score(self, case: Case, answer: str) -> Score:
        is_right = _comparable(answer) in map(_comparable, case.expected)
        return Score(float(is_right), f"Expected {' or '.join(case.expected)}.")


class Contains:
    def problem_with(self, case: Case) -> str | None:
        return None if case.expected else _NO_EXPECTED

    async def score(self, case: Case, answer: str) -> Score:
        is_right = any(_whole_words(_folded(text)).search(_folded(answer)) for text in case.expected)
        return Score(float(is_right), f"Expected it to contain {' or '.join(case.expected)}.")


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _comparable(text: str) -> object:
    with suppress(ValueError):
        if isinstance(value := read_json(text), dict | list):
            return value
    return _folded(text).removesuffix(".").removesuffix("。")


def _whole_words(text: str) -> re.Pattern[str]:
    """`no` is not in `know`, nor `18` in `18.5`. Scripts that put no space between words match anywhere."""
    letter = r"[^\W_\u0e00-\U0010ffff]"
    before = rf"(?<!{letter})" if re.match(letter, text[0]) else ""
    after = rf"(?!{letter})" if re.match(letter, text[-1]) else ""
    before += r"(?<!\d[.,])" if text[0].isdigit() else ""
    after += r"(?![.,]\d)" if text[-1].isdigit() else ""
    return re.compile(before + re.escape(text) + after)


@dataclass(frozen=True, slots=True)
class Numeric:
    tolerance: float = 0

    def problem_with(self, case: Case) -> str | None:
        if not case.expected:
            return _NO_EXPECTED
        if wrong := next((text for text in case.expected if not stated_number(text)), None):
            return f"the expected answer {wrong[-40:]!r} is no number. Write one such as 1234.5, or change --score."
        return None

    async def score(self, case: Case, answer: str) -> Score:
        wanted = [number for text in case.expected if (number := stated_number(text))]
        given = final_number(answer)
        is_right = given is not None and any(given.matches(number, self.tolerance) for number in wanted)
        expected = " or ".join(number.written for number in wanted)
        return Score(float(is_right), f"Expected {expected}, and read {given.written if given else 'no number'}.")


@dataclass(frozen=True, slots=True)
class Schema:
    schema: OutputSchema

    @classmethod
    def of(cls, text: str, file: Path) -> Self:
        try:
            if not isinstance(schema := read_json(text), dict):
                raise ValueError("A schema is a JSON object")
            return cls(OutputSchema(checked_schema(schema)))
        except ValueError as error:
            raise ConfigError(f"{file}: this is no JSON Schema: {error}.") from None

    def problem_with(self, case: Case) -> None:
        """Any case will do."""

    async def score(self, case: Case, answer: str) -> Score:
        try:
            await self.schema.read(answer)
        except InvalidOutput as invalid:
            return Score(0, str(invalid))
        return Score(1, "It meets the schema.")


@dataclass(frozen=True, slots=True)
class Function:
    """A user's `function(answer, case)`, which returns a score, or a score and a reason."""

    function: Callable[..., Any]

    @classmethod
    def named(cls, name: str) -> Self:
        """Load `file.py:function` or `package.module:function`. Raises `ConfigError`."""
        source, _, attribute = name.rpartition(":")
        try:
            if source.endswith(".py"):
                sys.path.append(str(Path(source).resolve().parent))  # For the modules beside it.
                function = runpy.run_path(source).get(attribute)
            else:
                function = pkgutil.resolve_name(name)
        except (Exception, SystemExit) as error:
            raise ConfigError(f"--score {name} cannot be loaded: {_described(error)}") from None
        if not callable(function):
            raise ConfigError(f"--score: {source} has no function {attribute!r}. Define {attribute}(answer, case).")
        return cls(function)

    def problem_with(self, case: Case) -> None:
        """Only the function knows what it needs."""

    async def score(self, case: Case, answer: str) -> Score:
        try:
            returned = await call_either(self.function, answer, deepcopy(case.row))
        except Exception as error:
            raise ScorerFailed(_described(error)) from None
        value, reason = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, "")
        if not (isinstance(value, SupportsFloat) and 0 <= float(value) <= 1):
            raise ScorerFailed(f"It returned {value!r:.100}. Return True, False or a number from 0 to 1.")
        return Score(float(value), str(reason))


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error_text(error)}"
