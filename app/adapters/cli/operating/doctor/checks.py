"""The checks, in the order in which they are shown."""

import logging
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from sys import maxsize
from tempfile import TemporaryDirectory

from app.adapters.cli.operating.doctor.models import check_models
from app.adapters.cli.operating.doctor.tools import check_tools
from app.errors import Unavailable
from app.services import open_store, open_upstream
from app.settings import Settings, load_settings
from app.store import health
from app.store.database import open_database
from app.store.engines import address_of, name_of
from app.upstream.protocol import Finding
from muster.exceptions import ConfigError
from muster.messages import ORCHESTRATION

_PAYLOAD = '{"dispatches": [{"agent": "<name>", "task": "<text>"}]}'
_PAYLOAD_KEYS = [re.compile(rf"""\b{key}["'`:]""") for key in ("dispatches", "agent", "task")]


async def check_all(config: Path | None, data_dir: Path | None, *, demo: bool, call: bool) -> AsyncIterator[Finding]:
    """Takes a command's flags. Only a broken config ends it early, since every other check reads the config."""
    settings, findings = _check_config(config, data_dir, demo)
    for finding in findings:
        yield finding
    if settings is None:
        yield Finding("warn", "the rest", "not checked, as it depends on the config. Mend that, and run this again.")
        return
    yield await _check_database(settings)
    for finding in await check_models(settings, call=call):
        yield finding
    with _log_kept():
        findings = await check_tools(settings)
    for finding in findings:
        yield finding
    skill = _check_skill(settings)
    async for finding in _check_upstream(settings):
        if finding.subject != skill.subject:
            yield finding
        elif skill.level == "ok":  # An upstream knows where the skill goes, but not whether it is sound.
            skill = finding
    yield skill


def _check_config(config: Path | None, data_dir: Path | None, demo: bool) -> tuple[Settings | None, list[Finding]]:
    with _log_kept() as log:
        try:
            settings = load_settings(config, data_dir, demo=demo)
            verdict = [Finding("ok", "config", str(settings.file.absolute()))]
        except ConfigError as error:
            settings, verdict = None, [Finding("FAIL", "config", problem) for problem in str(error).split("\n")]
        return settings, [*verdict, *(Finding("warn", "config", record.getMessage()) for record in log)]


async def _check_database(settings: Settings) -> Finding:
    url = settings.database_url
    file = name_of(address_of(settings.data_dir, url.get_secret_value() if url else None))
    try:
        with _log_kept():
            async with open_store(settings) as database:
                if not await database.read(health.is_intact):
                    return Finding("FAIL", "database", f"{file} is damaged. Restore a backup, or move it away.")
                await database.write(health.write_nothing)
    except ConfigError as error:
        return Finding("FAIL", "database", str(error))
    except Unavailable as error:
        remedy = "Check its permissions and the free space, or restore a backup."
        return Finding("FAIL", "database", f"{file} cannot be used ({error.__cause__}). {remedy}")
    return Finding("ok", "database", f"{file} is intact, and can be written")


async def _check_upstream(settings: Settings) -> AsyncIterator[Finding]:
    # An upstream cannot be opened without a database, and the real one may be what is broken.
    with TemporaryDirectory() as scratch:
        async with open_database(Path(scratch)) as database, open_upstream(settings, database) as upstream:
            async for finding in upstream.examine():
                yield finding


def _check_skill(settings: Settings) -> Finding:
    skill = settings.skills.get(ORCHESTRATION)
    if skill is None:
        return Finding("FAIL", "skill", f"{ORCHESTRATION} is missing from the package. Install Muster again.")
    if all(key.search(skill.body) for key in _PAYLOAD_KEYS):
        return Finding("ok", "skill", f"{ORCHESTRATION} teaches the dispatch payload")
    remedy = f"Put {_PAYLOAD} into its SKILL.md under {settings.file.parent / 'skills'}, or remove that file."
    return Finding("FAIL", "skill", f"your {ORCHESTRATION} does not teach the dispatch payload. {remedy}")


@contextmanager
def _log_kept() -> Iterator[list[logging.LogRecord]]:
    """Meanwhile, what is logged goes into this list instead, so that nothing is said twice."""
    root, keeper = logging.getLogger(), BufferingHandler(capacity=maxsize)
    usual, root.handlers = root.handlers, [keeper]
    try:
        yield keeper.buffer
    finally:
        root.handlers = usual
