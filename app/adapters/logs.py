"""Where the log goes."""

import logging


def log_to_stderr() -> None:
    """Our own messages from INFO up, and the libraries' warnings. httpx's INFO lines would show providers' URLs."""
    logging.basicConfig(format="%(levelname)-9s %(message)s")
    logging.getLogger("app").setLevel(logging.INFO)
