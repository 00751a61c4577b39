"""Keeps other people's text from steering a terminal, or passing for a line of ours."""

import json
import re

# All but line feed and tab. The later ones break a line, or change the order in which it is shown.
_STEERING = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_CONTROL = re.compile(f"[{_STEERING}]")
_CONTROL_OR_BREAK = re.compile(rf"[{_STEERING}\t\n]")


def printable(text: str) -> str:
    """`text` without control characters, but for line feeds and tabs."""
    return _CONTROL.sub("", text)


def indented(text: str) -> str:
    """The same, where only its first line begins at the margin."""
    return printable(text).replace("\n", "\n    ")


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def escaped(text: str) -> str:
    """As one line that loses nothing: each control character is spelt out."""
    return text if text.isprintable() else _CONTROL_OR_BREAK.sub(_spelt_out, text)


def printable_json(value: object, indent: int | None = 2) -> str:
    """`json` itself escapes only the first 32 control characters, unless it also escapes all Chinese."""
    return _CONTROL.sub(_spelt_out, json.dumps(value, ensure_ascii=False, indent=indent, default=str))


def _spelt_out(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"
