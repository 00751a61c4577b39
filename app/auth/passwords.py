"""Password hashes. Each call takes tens of milliseconds and 64 MB, on purpose."""

from pwdlib import PasswordHash

_hashes = PasswordHash.recommended()


def hash_password(password: str) -> str:
    return _hashes.hash(password)


def password_matches(password: str, password_hash: str | None) -> bool:
    """With no hash it takes as long to say no, so that a login does not tell which users exist."""
    if password_hash is None:
        hash_password(password)
        return False
    return _hashes.verify(password, password_hash)
