"""`muster token` and `muster forget`: issue and revoke tokens, and delete a caller's data."""

from datetime import UTC, datetime
from difflib import get_close_matches

from app.adapters.text import one_line
from app.auth.caller import Caller
from app.services import open_services, open_tokens
from app.settings import Settings
from app.store import callers
from muster.exceptions import DSMAError
from muster.security import Role


async def make_token(settings: Settings, name: str, role: Role) -> str:
    async with open_tokens(settings) as tokens:
        return await tokens.make(name, role)


async def list_tokens(settings: Settings) -> str:
    async with open_tokens(settings) as tokens:
        made = await tokens.list_issued()
    lines = (f"{one_line(row.name)}\t{row.role}\t{_date(row.created_at)}" for row in made)
    return "\n".join(lines) or "No token has been made."


async def revoke_tokens(settings: Settings, name: str) -> str:
    async with open_tokens(settings) as tokens:
        count = await tokens.revoke(name)
    if not count:
        raise DSMAError(
            f"No token was made for {name!r}. See `muster token --list`; one in the config is removed there."
        )
    return f"Revoked {count} token{'s' * (count > 1)} of {name}."


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


async def forget_caller(settings: Settings, caller_id: str, *, sure: bool) -> str:
    async with open_services(settings, durable=False) as services:
        if not (held := await services.database.read(callers.count_stored, caller_id)):
            known = await services.database.read(callers.known)
            like = [each for each in known if each.partition(":")[2] == caller_id] or get_close_matches(
                caller_id, known
            )
            hint = f"Did you mean {' or '.join(like)}?" if like else "GET /api/usage shows an operator the callers."
            raise DSMAError(f"Nothing is stored of {caller_id!r}. {hint}")
        listed = ", ".join(f"{kind}: {count}" for kind, count in held.items())
        if not sure:
            raise DSMAError(f"Nothing was deleted. Add --yes to delete all this of {caller_id}, for good. {listed}.")
        await services.retention.forget(Caller.of(caller_id))
    return f"Deleted all this of {caller_id}. {listed}."
