"""Finds the final number of a free-text reply."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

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
