"""What happens round every route, in this order: the caller is checked, the body is read, and errors are answered."""

import asyncio
import codecs
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from starlette.requests import ClientDisconnect, HTTPConnection

from app import services as wiring
from app.adapters.http.errors import error_response
from app.auth.caller import Caller
from app.errors import BadRequest, GatewayError, NotFound, TooLarge, Unauthorized
from app.observing import ids
from muster.plain_json import read_json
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


class Needs(HTTPBearer):
    """Declares a route's role, to `Route` and in the OpenAPI document, and hands the route its caller."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name="bearer", description="From a login, from `muster token`, or from the config.")
        self.role = role

    async def __call__(self, request: HTTPConnection) -> Any:
        return request.state.caller


def roles_needed(route: Dependant) -> list[Role]:
    return [each.call.role for each in route.dependencies if isinstance(each.call, Needs)]


Services = Annotated[wiring.Services, Depends(_services)]
Reader = Annotated[Caller, Depends(Needs(Role.READONLY))]
User = Annotated[Caller, Depends(Needs(Role.USER))]


class InvalidJson(BadRequest):
    phrase = "invalid json"

    def __init__(self, reason: ValueError) -> None:
        super().__init__(f"The body is not JSON in UTF-8: {reason}.")
        self.reason = reason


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
                return await handle(await _JsonRequest.read(request) if self.body_field else request)
            except Exception as error:
                return self.refusal(error)

        return guarded

    def refusal(self, raised: Exception) -> Response:
        """A feature may word its errors in its own way."""
        return error_response(raised)


async def answer_unknown_route(request: Request, _error: Exception) -> Response:
    try:
        await identify(request)
    except GatewayError as error:
        return error_response(error)
    docs = request.scope.get("root_path", "") + "/docs"
    return error_response(NotFound(f"There is no {request.method} {request.url.path}. {docs} lists the routes."))


class _JsonRequest(Request):
    """A request whose body is JSON whatever its content type says, as curl's says that it is a form."""

    value: Any

    @classmethod
    async def read(cls, request: Request) -> "_JsonRequest":
        body = await _body(request, (await _services(request)).settings.limits.body_bytes)
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        parsed = cls({**request.scope, "headers": headers}, request.receive)
        try:
            parsed.value = read_json(body.removeprefix(codecs.BOM_UTF8).strip() or b"{}")
        except ValueError as error:
            raise InvalidJson(error) from None
        return parsed

    async def body(self) -> bytes:
        """FastAPI only asks whether there is one, and then takes `json`."""
        return b"{}"

    async def json(self) -> Any:
        return self.value


async def _body(request: Request, limit: int) -> bytes:
    too_large = TooLarge(f"A body has at most {limit} bytes. Send less, or raise limits.body_bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise BadRequest("The connection closed before the body was complete.") from None
    return bytes(body)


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
