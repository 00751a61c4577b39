"""Turns errors into HTTP responses."""

from collections.abc import Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import Field

from app.errors import BadRequest, GatewayError, TooMany, Unauthorized, public_error
from muster.context import truncate
from muster.run.views import View
from muster.security import Role
from muster.validation import as_json, problem_text

_PROBLEMS_SHOWN = 5
_KEY_SHOWN = 100


class Json(JSONResponse):
    """A JSON response that writes unserializable values as text, since an agent's reply may be any Python value."""

    def __init__(self, content: Any, status_code: int = 200, headers: dict[str, str] | None = None, **more: Any):
        super().__init__(content, status_code, headers, "application/json; charset=utf-8", **more)

    def render(self, content: Any) -> bytes:
        return as_json(content)


class ErrorBody(View):
    error: str = Field(description="A short phrase that stays the same between versions.")
    detail: str = Field(description="The cause and the remedy.")
    required_role: Role | None = Field(None, description="Where yours is too low.", exclude_if=lambda role: not role)


def client_error(raised: Exception) -> GatewayError:
    """Return the error to show the client for any exception, including a request that fails validation."""
    return _malformed(raised) if isinstance(raised, RequestValidationError) else public_error(raised)


def headers_for(error: GatewayError) -> dict[str, str]:
    if isinstance(error, TooMany):
        return {"Retry-After": str(error.retry_after)}
    return {"WWW-Authenticate": "Bearer"} if isinstance(error, Unauthorized) else {}


def error_response(raised: Exception) -> JSONResponse:
    error = client_error(raised)
    return Json(error.body(), error.status, headers_for(error))


def clear_tracebacks(handled: Exception) -> None:
    """Clear a handled error's traceback and causes, whose reference cycles would keep the request's body in memory."""
    handled.__traceback__ = handled.__context__ = handled.__cause__ = None


def _malformed(error: RequestValidationError) -> BadRequest:
    problems = error.errors()[:_PROBLEMS_SHOWN]
    return BadRequest(" ".join(problem_text(each | {"loc": _field_path(each["loc"])}) for each in problems))


def _field_path(location: Sequence[str | int]) -> list[str | int]:
    """Return a problem's location without FastAPI's leading `body` or `query`, and with long keys truncated."""
    return [truncate(step, _KEY_SHOWN) if isinstance(step, str) else step for step in location[1:] or location]
