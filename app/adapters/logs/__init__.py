"""Where the log goes."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from app.adapters.logs.batching import BatchingHandler
from app.adapters.logs.formats import CommandFormat, JsonFormat, TextFormat, mask_arguments

if TYPE_CHECKING:
    from app.settings.schema import Logging

_OUR_LOGGERS = ("app", "activity", "uvicorn")
"""Of the libraries there are only warnings: their other lines may show a provider's URL."""


def log_to_stderr() -> None:
    """For a command."""
    handler = logging.StreamHandler()
    handler.setFormatter(CommandFormat())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("app").setLevel(logging.INFO)
    logging.getLogger("activity").setLevel(logging.ERROR)  # A command shows its turns itself.


def log_as_server(settings: "Logging", worker: str | None = None, lock: Path | None = None) -> None:
    """A program that has set up logging itself keeps its handlers.

    Among several workers, each line names its `worker`, and all take turns to write by locking the file `lock`.
    """
    handler = BatchingHandler(worker, lock)
    handler.setFormatter(JsonFormat() if settings.format == "json" else TextFormat())
    logging.root.handlers = [each for each in logging.root.handlers if not isinstance(each.formatter, CommandFormat)]
    logging.basicConfig(handlers=[handler])
    for name in _OUR_LOGGERS:
        logging.getLogger(name).setLevel(settings.level.upper())
    logging.getLogger("activity.texts").setLevel(logging.DEBUG if settings.prompts else logging.NOTSET)
    # Under plain `uvicorn`, which has an access log of its own.
    logging.getLogger("uvicorn.access").addFilter(mask_arguments)
