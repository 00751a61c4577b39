"""Logging in."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from app.adapters.http.routing import Route, Services
from app.bodies import Body, Name

router = APIRouter(route_class=Route, tags=["auth"])


class LoginRequest(Body):
    username: Name
    password: str | None = Field(None, max_length=1024, description="Optional under `auth.passwordless_login`.")


class LoginResponse(BaseModel):
    access_token: str
    token_type: str = "bearer"
    expires_in: int = Field(description="Seconds.")


@router.post("/api/v1/auth/login/username")
async def log_in(body: LoginRequest, request: Request, services: Services) -> LoginResponse:
    """Trade a username and password for a bearer token."""
    login = await services.logins.log_in(body.username, body.password, request.client.host if request.client else "")
    return LoginResponse(access_token=login.token, expires_in=login.seconds)
