"""The flags of the coordinator's commands, and the `DS_*` variables, laid over the config."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from app.settings.schema import HistorySettings, Limits, Settings, Token
from muster.agents.kinds import AgentConfig
from muster.exceptions import ConfigError
from muster.security import Role, TokenAuthenticator
from muster.validation import split_commas, validated

_MAX_WORKERS = 256


def with_mocks(settings: Settings, names: str) -> Settings:
    """The coordinator's team becomes a mock for each of the names, which are parted by commas."""
    return settings.model_copy(update={"team": [AgentConfig(name=name) for name in split_commas(names)]})


def with_history(settings: Settings, **given: Any) -> Settings:
    """Keywords are those of `HistorySettings`. None leaves one as it is."""
    return settings.model_copy(update={"history": _changed(settings.history, given)})


def with_limits(settings: Settings, **given: Any) -> Settings:
    return settings.model_copy(update={"limits": _changed(settings.limits, given)})


def for_server(settings: Settings, token: str | None = None, roles: Mapping[str, str] | None = None) -> Settings:
    """With the variables that only an HTTP server reads, and the tokens that were given, which beat them.

    A lone token is an admin's, and counts only where no role has one. Each is the caller `role:<role>`.
    """
    by_role = _roles_in_environment() | dict(roles or {})
    if not by_role and (lone := token or os.environ.get("DS_AGENT_TOKEN")):
        by_role = {Role.ADMIN: lone}
    try:
        checked = TokenAuthenticator(by_role).tokens
        entries = [{"name": f"role:{role}", "role": role, "token": checked[role]} for role in reversed(checked)]
        # Of two entries with one token the later counts, and that is to be the higher role.
        given = [validated(Token, entry, ValueError) for entry in entries]
    except ValueError as error:
        raise ConfigError(f"--token, --role or their variables: {error}") from None
    auth = settings.auth.model_copy(update={"tokens": [*settings.auth.tokens, *given]})
    history = os.environ.get("DS_HISTORY_FILE", "").strip() or None
    return with_history(settings.model_copy(update={"auth": auth}), file=history)


def worker_count(flag: int | None) -> int:
    """From `--workers`, else from its variable. Call it once the settings are loaded, and `.env` with them."""
    written = str(flag or os.environ.get("MUSTER_WORKERS", "").strip() or 1)
    if not (written.isdecimal() and len(written) < 10 and 1 <= int(written) <= _MAX_WORKERS):
        raise ConfigError(f"--workers, or MUSTER_WORKERS, takes a whole number from 1 to {_MAX_WORKERS}.")
    return int(written)


def roles_of(flags: Sequence[str]) -> dict[str, str]:
    """From the values of `--role`."""
    if any(":" not in flag for flag in flags):
        raise ConfigError("--role takes ROLE:TOKEN, as in --role user:s3cret.")
    return {role.strip().lower(): token for role, _, token in (flag.partition(":") for flag in flags)}


def _roles_in_environment() -> dict[str, str]:
    try:
        return {**json.loads(os.environ.get("DS_AGENT_ROLES", "").strip() or "{}")}
    except (ValueError, TypeError):
        raise ConfigError('DS_AGENT_ROLES must be a JSON object, as in {"user": "s3cret"}.') from None


def _changed(section: HistorySettings | Limits, given: Mapping[str, Any]) -> HistorySettings | Limits:
    changes = {key: value for key, value in given.items() if value is not None}
    return validated(type(section), dict(section) | changes, ConfigError)
