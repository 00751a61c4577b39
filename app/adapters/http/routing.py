"""What happens round every route, in this order: the caller is checked, the body is read, and errors are answered."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from pydantic import BeforeValidator
from starlette.requests import HTTPConnection

from app import services as wiring
from app.adapters.http.errors import clear_tracebacks, error_response
from app.adapters.http.json_body import BodyReader
from app.auth.caller import Caller
from app.errors import BadRequest, Unauthorized
from app.observing import ids
from muster.security import Role

T = TypeVar("T")


async def _services(request: Request) -> wiring.Services:
    services: wiring.Services = request.state.services
    return services


async def identify(request: Request) -> Caller:
    scheme, bearer = get_authorization_scheme_param(request.headers.get("authorization"))
    if scheme.lower() != "bearer" or not bearer.strip():
        raise Unauthorized("Send `Authorization: Bearer <token>`. Log in for a token, or make one with `muster token`.")
    return await (await _services(request)).tokens.identify(bearer.strip())


class RequiresRole(HTTPBearer):
    """Declares a route's role, to `Route` and in the OpenAPI document, and hands the route its caller."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name="bearer", description="From a login, from `muster token`, or from the config.")
        self.role = role

    async def __call__(self, request: HTTPConnection) -> Any:
        return request.state.caller


def roles_needed(route: Dependant) -> list[Role]:
    return [each.call.role for each in route.dependencies if isinstance(each.call, RequiresRole)]


Services = Annotated[wiring.Services, Depends(_services)]
Reader = Annotated[Caller, Depends(RequiresRole(Role.READONLY))]
User = Annotated[Caller, Depends(RequiresRole(Role.USER))]
UNSET = BeforeValidator(lambda value: value or None)
"""A script whose variable is not set yet sends an empty value."""
Cursor = Annotated[int | None, Query(ge=1, lt=2**63, description="A page's `next_cursor`."), UNSET]


class Route(APIRoute):
    """FastAPI alone would read and parse a body before it asks who sent it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        needs = roles_needed(self.dependant)

        async def guarded(request: Request) -> Response:
            try:
                for role in needs:
                    request.state.caller = await identify(request)
                    ids.add(caller=request.state.caller.id)
                    request.state.caller.require(role)
                if not self.body_field:
                    return await handle(request)
                bodies: BodyReader = request.app.state.bodies
                parsed = await bodies.read(request, request.state.caller.id if needs else None)
                with parsed.room:
                    return await handle(parsed)
            except Exception as error:
                response = self.refusal(error)
                clear_tracebacks(error)
                return response

        return guarded

    def refusal(self, raised: Exception) -> Response:
        """A feature may word its errors in its own way."""
        return error_response(raised)


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """`work` is cancelled when the client leaves."""

    async def watch() -> None:
        # The body has been read, so the only news left is that the client has gone.
        await request.receive()
        left.reschedule(0)

    try:
        async with asyncio.timeout(None) as left:
            watcher = asyncio.create_task(watch())
            try:
                return await work
            finally:
                watcher.cancel()
    except TimeoutError:
        if left.expired():
            raise BadRequest("The connection closed before the run had ended.") from None
        raise
