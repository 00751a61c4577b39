"""Brings a database up to this version's schema."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection

from muster.exceptions import ConfigError


def migrate(db: Connection) -> None:
    """Runs inside the caller's transaction, so processes that start together migrate once."""
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise ConfigError(f"The database was written by a newer Muster ({error}). Upgrade Muster.") from None
