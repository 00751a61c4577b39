"""The admin token of a server whose config names nobody."""

import asyncio
from contextlib import suppress
from pathlib import Path

from app.auth.caller import Caller, Source
from app.auth.tokens import TokenService
from app.errors import Unauthorized
from muster.security import Role

ADMIN = Caller(Source.TOKEN, "admin", Role.ADMIN)


def token_file(data_dir: Path) -> Path:
    return data_dir / "admin-token"


def saved_token(data_dir: Path) -> str | None:
    with suppress(FileNotFoundError):
        return token_file(data_dir).read_text(encoding="utf-8").strip()
    return None


async def ensure_first_token(tokens: TokenService, data_dir: Path) -> str:
    """The token in the data folder, made anew where it is missing or no longer valid."""
    if token := await asyncio.to_thread(saved_token, data_dir):
        with suppress(Unauthorized):
            await tokens.identify(token)
            return token
    token = await tokens.make(ADMIN.name, ADMIN.role)
    await asyncio.to_thread(_keep, token_file(data_dir), token)
    return token


def _keep(file: Path, token: str) -> None:
    file.unlink(missing_ok=True)
    file.touch(mode=0o600)
    file.write_text(token + "\n", encoding="utf-8")
