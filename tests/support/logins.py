"""A configured user, and logging in."""

from pwdlib.hashers.argon2 import Argon2Hasher

LOGIN = "/api/v1/auth/login/username"


def user(password="right", role="admin"):
    return {"username": "ada", "role": role, "password_hash": Argon2Hasher(time_cost=1, memory_cost=64).hash(password)}


async def logged_in(gateway, **credentials):
    return (await gateway.client(None).ok("POST", LOGIN, credentials))["access_token"]
