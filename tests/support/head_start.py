"""What each gateway in a test's own process would make anew, made once: all the empty tables, and the routes."""

import tempfile
from pathlib import Path

import dbos

from app.adapters.http.application import create_app
from app.store.database import open_database

_made = {}


async def app_for(settings):
    """A database that is already there is opened as it is. Spawned servers make their own."""
    file = settings.data_dir / "muster.db"
    if not (settings.database_url or settings.data_dir.exists()):
        settings.data_dir.mkdir(mode=0o700, parents=True)
        file.touch(mode=0o600)
        file.write_bytes(await _empty_database())
    app = create_app(settings)
    app.router.routes[:] = _made.setdefault(("routes", settings.console), app.router.routes)
    return app


async def _empty_database():
    if "database" not in _made:
        with tempfile.TemporaryDirectory() as folder:
            async with open_database(Path(folder)):
                pass
            file = Path(folder, "muster.db")
            dbos.run_dbos_database_migrations(f"sqlite:///{file}")
            _made["database"] = file.read_bytes()
    return _made["database"]
