"""`muster forget`."""

from difflib import get_close_matches

from app.auth.caller import Caller
from app.services import open_services
from app.settings import Settings
from app.store import callers
from muster.exceptions import DSMAError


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
