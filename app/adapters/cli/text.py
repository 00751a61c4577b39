"""Keeps text from steering the terminal."""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text` without control characters, but for line feeds and tabs."""
    return _CONTROLS.sub("", text)
