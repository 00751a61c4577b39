"""The one place where an error becomes an HTTP answer."""

from typing import Any

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from app.errors import BadRequest, TooMany, Unauthorized, presentable
from muster.plain_json import as_json
from muster.validation import problem_text

_PROBLEMS_SHOWN = 5


class Json(JSONResponse):
    """An agent's reply may be any Python value, and what JSON cannot hold goes out as text."""

    def __init__(self, content: Any, status_code: int = 200, headers: dict[str, str] | None = None, **more: Any):
        super().__init__(content, status_code, headers, "application/json; charset=utf-8", **more)

    def render(self, content: Any) -> bytes:
        return as_json(content)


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
    return Json(error.body(), error.status, headers)


def _malformed(error: RequestValidationError) -> BadRequest:
    problems = error.errors()[:_PROBLEMS_SHOWN]
    return BadRequest(" ".join(problem_text(each | {"loc": each["loc"][1:] or each["loc"]}) for each in problems))
