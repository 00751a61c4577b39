"""Answers a request that no route takes. Only a caller learns which routes there are."""

from collections.abc import Callable

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from fastapi.routing import iter_route_contexts

from app.adapters.http import a2a, chat
from app.adapters.http.errors import error_response
from app.adapters.http.prefix import public_path
from app.adapters.http.routing import identify, roles_needed
from app.errors import NotFound


def refusal_at(path: str) -> Callable[[Exception], Response]:
    """How an error is worded where no route does that: under a protocol's path, in its shape."""
    own = (each.error_response for each in (chat, a2a) if path.startswith(f"{each.router.prefix}/"))
    return next(own, error_response)


async def answer_unknown_route(request: Request, _error: Exception) -> Response:
    """A path that is one slash away from a route's is redirected. Starlette would do so before any check."""
    root, path = request.scope.get("root_path", ""), request.scope["path"]
    asked = path.removeprefix(root)
    meant = asked.rstrip("/") or "/"
    routes = iter_route_contexts(request.app.routes) if meant != asked else ()
    route = next((each for each in routes if each.path_regex.match(meant)), None)
    try:
        if not route or roles_needed(route.dependant):
            await identify(request)
    except Exception as error:
        return refusal_at(asked)(error)
    if route:
        query = request.scope["query_string"].decode("latin-1")
        return RedirectResponse(request.base_url.replace(path=public_path(request.scope, meant), query=query))
    return refusal_at(asked)(NotFound(f"There is no {request.method} {path}. {root}/docs lists the routes."))
