"""Logging in."""

from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import AfterValidator, Field

from app.adapters.http.openapi import error_responses
from app.adapters.http.routing import Reader, Route, Services
from app.auth.caller import Source
from app.bodies import Body, Name
from muster.run.views import View
from muster.security import Role

router = APIRouter(route_class=Route, tags=["auth"])


def _without_nul(username: str) -> str:
    """Without a password any name becomes a caller, and PostgreSQL could hold nothing of this one's."""
    if "\0" in username:
        raise ValueError("This must not hold a NUL character")
    return username


class LoginRequest(Body):
    username: Annotated[Name, AfterValidator(_without_nul)]
    password: str | None = Field(None, max_length=1024, description="Optional under `auth.passwordless_login`.")


class LoginResponse(View):
    access_token: str
    token_type: str = "bearer"
    expires_in: int = Field(description="Seconds.")


class CallerView(View):
    name: str
    source: Source
    role: Role


@router.get("/api/v1/auth/me")
async def get_caller(caller: Reader) -> CallerView:
    """Whose token this is."""
    return CallerView(name=caller.name, source=caller.source, role=caller.role)


@router.post("/api/v1/auth/login/username", responses=error_responses(401, 429))
async def log_in(body: LoginRequest, request: Request, services: Services) -> LoginResponse:
    """Trade a username and password for a bearer token."""
    login = await services.logins.log_in(body.username, body.password, request.client.host if request.client else "")
    return LoginResponse(access_token=login.token, expires_in=login.seconds)
