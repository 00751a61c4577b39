"""Reads JSON as models write it, but only ever whole.

A repairing parser will not do here: it closes a value that was cut off, and half a task would then be run.
"""

import re
from typing import Any

from muster.validation import read_models_json

# A quote ends its string only where the text goes on like JSON, so quotes and apostrophes inside need no escape.
_THEN_JSON = r"(?=\s*(?:[,:}\]，：]|//|\Z))"
_STRING = "|".join(
    rf"{left}(?:\\.|[^\\{right}]++|{right}(?!{_THEN_JSON}))*+{right}" for left, right in ('""', "''", "“”")
)
_TOKEN = re.compile(
    rf"""(?:\s|//[^\n]*)*+(?:
        (?P<string>{_STRING})
      | (?P<open>[\[{{]) | (?P<close>[\]}}]) | (?P<comma>[,，]) | (?P<colon>[:：])
      | (?P<key>[^\W\d][\w-]*+)(?=\s*[:：])
      | (?P<scalar>true|false|null|True|False|None|-?\d[\d.eE+-]*)
    )""",
    re.S | re.X,
)
_ESCAPE_OR_SPECIAL = re.compile(r'\\u[0-9a-fA-F]{4}|\\.|["\x00-\x1f]', re.S)
_NOT_AN_ESCAPE = re.compile(
    r"""\\(?:u(?![0-9a-fA-F]{4})|[bf][a-z]|times|theta|text\{|right|nabla|[^ubfnrt"'\\/])""", re.S
)
_MORE_ENTRIES = re.compile(r"\s*[,{\[]")
_NEXT_VALUE = re.compile(r"[\s,]*+(?=[\[{]\s*[\[{\"'])")
_CLOSERS = {"[": "]", "{": "}"}
_MAX_TOKENS = 20_000


def read_values(text: str, start: int) -> tuple[list[Any], int]:
    """The value at `start` with any that directly follow it, and where they end.

    Forgiven: other quotes, bare keys, comments, commas too many or missing between entries, raw line breaks and
    backslashes in strings, and a last bracket that is wrong or, after a whole list, missing. A value that is cut off,
    or worse, raises `ValueError`.
    """
    value, end = _read_value(text, start)
    values = [value]
    while more := _NEXT_VALUE.match(text, end):
        value, end = _read_value(text, more.end())
        values.append(value)
    return values, end


def _read_value(text: str, start: int) -> tuple[Any, int]:
    tokens: list[str] = []
    expected: list[str] = []
    position = start
    while (match := _TOKEN.match(text, position)) and len(tokens) < _MAX_TOKENS:
        kind, position = match.lastgroup or "", match.end()
        token = match[kind]
        if kind == "open":
            expected.append(_CLOSERS[token])
            if tokens and tokens[-1] in ("]", "}"):
                tokens.append(",")
        elif kind == "close":
            if not expected or (token != expected[-1] and _MORE_ENTRIES.match(text, position)):
                break
            token = expected.pop()
            if tokens[-1] == ",":
                tokens.pop()
        tokens.append(_as_json(kind, token))
        if not expected:
            return read_models_json(" ".join(tokens)), position
    if expected == ["}"] and tokens[-1] == "]" and not match:
        return read_models_json(" ".join([*tokens, "}"])), position
    raise ValueError("not a whole value")


def _as_json(kind: str, token: str) -> str:
    match kind:
        case "string":
            return f'"{_escaped(token[1:-1])}"'
        case "key":
            return f'"{token}"'
        case "scalar":
            return "null" if token == "None" else token.lower()
        case _:
            return {"comma": ",", "colon": ":"}.get(kind, token)


def _escaped(content: str) -> str:
    # Where one backslash is plainly literal (`\cite`, `C:\users`), so is one that begins a word (`\times`, `\new`).
    raw_backslashes = bool(_NOT_AN_ESCAPE.search(content.replace("\\\\", "")))

    def mend(match: re.Match[str]) -> str:
        found = match[0]
        if len(found) == 1:
            return f"\\u{ord(found):04x}"
        if found == "\\'":
            return "'"
        begins_word = found[1] in "bfnrt" and content[match.end() : match.end() + 1].islower()
        if len(found) == 6 or (found[1] in '"\\/bfnrt' and not (raw_backslashes and begins_word)):
            return found
        return f"\\\\\\u{ord(found[1]):04x}" if found[1] < " " else f"\\{found}"

    return _ESCAPE_OR_SPECIAL.sub(mend, content)
