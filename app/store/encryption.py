"""Encrypts secrets for the database, under a key that is kept outside it."""

import hashlib
import secrets
from base64 import urlsafe_b64encode
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import delete, insert

from app.settings import Settings
from app.store import tables as t
from app.store.connection import Connection
from app.store.database import Database
from muster.exceptions import ConfigError


class SecretCipher:
    def __init__(self, secret: str) -> None:
        self._fernet = Fernet(urlsafe_b64encode(hashlib.sha256(secret.encode()).digest()))

    @classmethod
    async def open(cls, settings: Settings, database: Database) -> "SecretCipher":
        """Under `encryption_key`, else under the one in the data folder, which is made on first use."""
        if settings.encryption_key:
            return cls(settings.encryption_key.get_secret_value())
        # Alone, so that processes which start together make one key.
        return cls(await database.write_exclusively(lambda _db: _kept_key(settings.data_dir / "encryption-key")))

    async def matches(self, database: Database) -> bool:
        """Whether the process that started before this one had the same key."""
        earlier = await database.write(_swap_sample, self.encrypt("sample"))
        try:
            return earlier is None or bool(self.decrypt(earlier))
        except ConfigError:
            return False

    def encrypt(self, text: str) -> str:
        return self._fernet.encrypt(text.encode()).decode()

    def decrypt(self, sealed: str) -> str:
        try:
            return self._fernet.decrypt(sealed).decode()
        except InvalidToken:
            raise ConfigError(
                "It was stored under another encryption key. Restore that, or register it again."
            ) from None


def _swap_sample(db: Connection, sample: str) -> str | None:
    """Keep something that is sealed under this process's key. Returns what was there."""
    earlier = db.scalar(delete(t.secrets).where(t.secrets.c.name == "key sample").returning(t.secrets.c.value))
    db.execute(insert(t.secrets), {"name": "key sample", "value": sample})
    return earlier and str(earlier)


def _kept_key(file: Path) -> str:
    try:
        if not (file.exists() and file.stat().st_size):
            file.touch(mode=0o600)
            file.write_text(secrets.token_urlsafe(48) + "\n", encoding="utf-8")
        return file.read_text(encoding="utf-8").strip()
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}. Check its permissions, or set MUSTER_ENCRYPTION_KEY.") from None
