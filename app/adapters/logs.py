"""Where the log goes, and what it never shows."""

import logging

from muster.security import masked


class _Masking(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return masked(super().format(record))


def _mask_arguments(record: logging.LogRecord) -> bool:
    """uvicorn's access log has a formatter of its own, and shows whatever a client has put in a URL."""
    if isinstance(record.args, tuple):
        record.args = tuple(masked(each) if isinstance(each, str) else each for each in record.args)
    return True


def log_to_stderr() -> None:
    """Our own messages from INFO up, and the libraries' warnings. httpx's INFO lines would show providers' URLs."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Masking("%(levelname)-9s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("app").setLevel(logging.INFO)
    logging.getLogger("uvicorn.access").addFilter(_mask_arguments)
