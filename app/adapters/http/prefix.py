"""Serves the app under `path_prefix`."""

from collections.abc import Collection
from urllib.parse import quote

from starlette.types import ASGIApp, Receive, Scope, Send


def public_path(scope: Scope, path: str = "") -> str:
    """A path of ours as the client must write it, and safe in a header."""
    return quote(scope.get("root_path", "") + path)


class PathPrefixMiddleware:
    """Gives each request the path that its client asked for, whether or not a proxy has cut the prefix off.

    Routing, redirects and the API docs then take the prefix from `root_path`.
    """

    def __init__(self, app: ASGIApp, prefix: str, routes: Collection[str]) -> None:
        self._app = app
        self._prefix = prefix
        starts = (route.partition("{")[0].rstrip("/") for route in routes)
        self._namesakes = tuple(f"{start}/" for start in starts if start.startswith(f"{prefix}/"))
        """Our own routes that begin as the prefix does."""
        self._first_steps = set(map(_first_step, routes))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            # A server that has a root path of its own has put it in front of the path.
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            scope = {**scope, "root_path": self._prefix, "path": path if self._is_whole(path) else self._prefix + path}
        await self._app(scope, receive, send)

    def _is_whole(self, path: str) -> bool:
        if not f"{path}/".startswith(f"{self._prefix}/"):
            return False
        # Under the prefix /api, /api/health is whole, and /api/threads is what is left of /api/api/threads.
        # /api/agents could be either, and is taken for what is left.
        step = _first_step(path.removeprefix(self._prefix))
        follows = step in self._first_steps and not f"{path}/".startswith(self._namesakes)
        return follows or _first_step(path) not in self._first_steps


def _first_step(path: str) -> str:
    return path.removeprefix("/").partition("/")[0]
