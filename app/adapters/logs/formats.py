"""How a log line is written. None shows a secret, and no text in one can begin another or steer a terminal."""

import json
import logging
import re
from collections.abc import Mapping
from datetime import UTC, datetime

from app.adapters.text import escaped, indented
from muster.security import masked, without_secrets

_PLAIN = re.compile(r"[\w./:@-]+")


class CommandFormat(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(levelname)-9s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return indented(masked(super().format(record)))


class TextFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        words = [f"{name}={_word(value)}" for name, value in _fields(record).items()]
        line = escaped(" ".join([_time(record), record.levelname.ljust(7), masked(record.getMessage()), *words]))
        stack = without_secrets(self.formatException(record.exc_info)).split("\n") if record.exc_info else ()
        return "\n    ".join([line, *map(escaped, stack)])


class JsonFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname.lower(), "logger": record.name}
        line |= {"message": record.getMessage(), **_fields(record)}  # type: ignore[dict-item]
        if record.exc_info:
            line["stack"] = without_secrets(self.formatException(record.exc_info))
        return json.dumps({name: masked(value) if isinstance(value, str) else value for name, value in line.items()})


def mask_arguments(record: logging.LogRecord) -> bool:
    """For a logger that has a formatter of its own."""
    if isinstance(record.args, tuple):
        record.args = tuple(masked(each) if isinstance(each, str) else each for each in record.args)
    return True


def _fields(record: logging.LogRecord) -> Mapping[str, object]:
    """Its own, and then the ids that those lack."""
    own = getattr(record, "fields", {})
    return own | {name: value for name, value in getattr(record, "ids", {}).items() if name not in own}


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _word(value: object) -> object:
    if not isinstance(value, str) or value.isalnum():
        return value
    return text if _PLAIN.fullmatch(text := masked(value)) else json.dumps(text, ensure_ascii=False)
