"""The one place where an error becomes an HTTP answer."""

from typing import Any

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from app.errors import BadRequest, TooMany, Unauthorized, presentable
from app.settings.checks import path_of

_PROBLEMS_SHOWN = 5


class ErrorBody(BaseModel):
    error: str = Field(description="A short phrase that stays the same between versions.")
    detail: str = Field(description="The cause and the remedy.")


# Declaring 4XX also keeps FastAPI from documenting a 422 that we never send.
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused."},
    "5XX": {"model": ErrorBody, "description": "The server or its upstream failed."},
}


def error_response(raised: Exception) -> JSONResponse:
    error = _malformed(raised) if isinstance(raised, RequestValidationError) else presentable(raised)
    headers = {}
    if isinstance(error, TooMany):
        headers["Retry-After"] = str(error.retry_after)
    if isinstance(error, Unauthorized):
        headers["WWW-Authenticate"] = "Bearer"
    return JSONResponse(error.body(), error.status, headers)


def _malformed(error: RequestValidationError) -> BadRequest:
    # Never the input itself, which may be a password.
    problems = (
        f"{path_of(problem['loc'][1:] or problem['loc'])}: {problem['msg'].removeprefix('Value error, ')}."
        for problem in error.errors()[:_PROBLEMS_SHOWN]
    )
    return BadRequest(" ".join(problems))
