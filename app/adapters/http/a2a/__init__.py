"""A team as an agent of the A2A protocol, over JSON-RPC. Its SDK is an extra, and is imported when first used."""

from typing import Any, Literal

from fastapi import APIRouter, Depends, Request, Response
from pydantic import Field, RootModel

from app.adapters.http.errors import Json, client_error, headers_for
from app.adapters.http.openapi import default_error_responses, error_responses, streams
from app.adapters.http.routing import (
    InvalidJson,
    Reader,
    Route,
    Services,
    User,
    keep_body,
    public_path,
    while_connected,
)
from app.errors import Unavailable
from app.runs.requests import team_named
from muster.agents.a2a import with_sdk
from muster.exceptions import ConfigError
from muster.run.views import View

_CARD = "/.well-known/agent-card.json"
_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603


class A2ARequest(RootModel[Any]):
    """A JSON-RPC request with one of A2A's methods, of version 1.0 or 0.3."""


class A2AResponse(View, extra="allow"):
    """A JSON-RPC response, with a `result` or an `error`."""

    jsonrpc: Literal["2.0"] = "2.0"
    id: str | float | None = None


class A2ACard(View, extra="allow"):
    """A2A's `AgentCard`."""

    name: str
    description: str = Field(description="The team's.")


def error_response(raised: Exception) -> Response:
    """Format an error that occurs before any method is called as a JSON-RPC error. Only a parse error is a 200."""
    error = client_error(raised)
    code = (
        _PARSE_ERROR if isinstance(error, InvalidJson) else _INTERNAL_ERROR if error.status >= 500 else _INVALID_REQUEST
    )
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": str(error)}}
    return Json(body, 200 if code == _PARSE_ERROR else error.status, headers_for(error))


class _A2ARoute(Route):
    def refusal(self, raised: Exception) -> Response:
        return error_response(raised)


router = APIRouter(
    prefix="/a2a", route_class=_A2ARoute, tags=["protocols"], responses=default_error_responses(A2AResponse)
)


@router.get(f"/{{team:path}}{_CARD}", response_model=A2ACard, responses=error_responses(404))
async def get_a2a_card(request: Request, team: str, caller: Reader, services: Services) -> Response:
    named = team_named(services.settings.teams, team)
    url = request.base_url.replace(path=public_path(request.scope, f"{router.prefix}/{named.name}"))
    return Json((await _handler()).card_of(named, str(url)))


@router.post(
    "/{team:path}",
    response_model=A2AResponse,
    dependencies=[Depends(keep_body)],
    responses=error_responses(404) | streams(A2AResponse, "The response; for a streaming method, one for each update."),
)
async def call_a2a(request: Request, team: str, body: A2ARequest, caller: User, services: Services) -> Response:
    """Call an A2A method. A task is a run, and a context is a conversation. The run continues if you disconnect."""
    named = team_named(services.settings.teams, team.rstrip("/"))
    response: Response = await while_connected(request, (await _handler()).respond(request, services, caller, named))
    return response


async def _handler() -> Any:
    try:
        return await with_sdk("app.adapters.http.a2a.handler")
    except ConfigError as missing:
        raise Unavailable(str(missing), phrase="not installed") from None
