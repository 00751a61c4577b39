"""Reads a `.env` into the environment.

`load_dotenv` would pass over `NAME:value` in silence, let an empty line undo a filled one, and expand `${...}` inside
single quotes, where shells and Compose do not.
"""

import logging
import os
import re
from io import StringIO
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import parse_variables

from muster.exceptions import ConfigError

_dotenv_logger = logging.getLogger(__name__)


def read_dotenv(file: Path) -> None:
    """A variable that is set keeps its value. An empty one counts as unset, as it does everywhere in the config."""
    if file.is_dir() or not file.exists():  # A folder of this name is somebody's virtual environment.
        return
    values: dict[str, str] = {}
    for binding in parse_stream(StringIO(_text_of(file))):
        name = binding.key
        if binding.error or (name and (binding.value is None or not re.fullmatch(r"[\w.-]+", name))):
            _dotenv_logger.warning("%s: line %d is ignored. Write it as NAME=value.", file, _line_of(binding))
        elif name and (value := _value_of(binding, values)):
            if values.get(name, value) != value:
                _dotenv_logger.warning("%s: %s is there twice, and line %d counts. Remove one.", file, name, _line_of(binding))
            values[name] = value
    os.environ.update({name: value for name, value in values.items() if not os.environ.get(name)})


def _text_of(file: Path) -> str:
    refusal = ConfigError(f"{file}: this is not UTF-8 text. Save it as UTF-8.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise refusal from None
    if "\0" in text:  # No variable can hold one.
        raise refusal
    return text


def _value_of(binding: Binding, earlier: dict[str, str]) -> str:
    if binding.original.string.partition("=")[2].lstrip().startswith("'"):
        return binding.value or ""
    known = earlier | {name: value for name, value in os.environ.items() if value}
    return "".join(part.resolve(known) for part in parse_variables(binding.value or ""))


def _line_of(binding: Binding) -> int:
    """The parser counts from the blank lines before it."""
    text, line = binding.original
    return line + text.removesuffix(text.lstrip()).count("\n")
