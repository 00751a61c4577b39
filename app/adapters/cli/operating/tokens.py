"""`muster token`."""

from datetime import UTC, datetime

from app.adapters.text import one_line
from app.services import open_tokens
from app.settings import Settings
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
