"""Makes untrusted text safe to print, so that it cannot control a terminal or forge a line of output."""

import json
import re

# The control characters except line feed and tab, and the Unicode line separators and direction overrides.
_CONTROL_RANGES = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_CONTROL = re.compile(f"[{_CONTROL_RANGES}]")
_CONTROL_OR_BREAK = re.compile(rf"[{_CONTROL_RANGES}\t\n]")


def printable(text: str) -> str:
    """Return `text` without control characters, except for line feeds and tabs."""
    return _CONTROL.sub("", text)


def indented(text: str) -> str:
    """Return `text` without control characters, and with every line after the first indented."""
    return printable(text).replace("\n", "\n    ")


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def escaped(text: str) -> str:
    """Return `text` as one line, with each control character written as a Unicode escape."""
    return text if text.isprintable() else _CONTROL_OR_BREAK.sub(_unicode_escape, text)


def printable_json(value: object, indent: int | None = 2) -> str:
    """Return JSON with every control character escaped. `json.dumps` escapes only the first 32, or all non-ASCII."""
    return _CONTROL.sub(_unicode_escape, json.dumps(value, ensure_ascii=False, indent=indent, default=str))


def _unicode_escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"
