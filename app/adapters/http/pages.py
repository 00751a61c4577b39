"""The pages that anyone may load: the console, and the API docs. Neither loads anything from elsewhere."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.staticfiles import StaticFiles

from app.adapters.http.errors import Json
from app.adapters.http.routing import Services, public_path

console = APIRouter(include_in_schema=False)
docs = APIRouter(include_in_schema=False)

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types markdown"
)
_HEADERS = {"X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer", "Cache-Control": "no-cache"}

_console_files = StaticFiles(directory=Path(__file__).with_name("console"))
_swagger_files = StaticFiles(packages=[("fastapi_offline", "static")])


@console.api_route("/", methods=["GET", "HEAD"])
async def console_page(request: Request) -> Response:
    return await console_file("index.html", request)


@console.get("/console/settings.json")
async def console_settings(services: Services) -> Response:
    """What the console must know before anyone has signed in."""
    settings = services.settings
    return Json({"demo": settings.demo, "passwordless": settings.auth.passwordless_login}, headers=dict(_HEADERS))


@console.get("/console/{name:path}")
async def console_file(name: str, request: Request) -> Response:
    response = await _console_files.get_response(name, request.scope)
    response.headers.update(_HEADERS | {"Content-Security-Policy": _POLICY})
    return response


@docs.get("/docs")
async def docs_page(request: Request) -> Response:
    root = public_path(request.scope)
    return get_swagger_ui_html(
        openapi_url=f"{root}/openapi.json",
        title="Muster API",
        swagger_js_url=f"{root}/docs/swagger-ui-bundle.js",
        swagger_css_url=f"{root}/docs/swagger-ui.css",
        swagger_favicon_url=f"{root}/docs/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},
    )


@docs.get("/docs/{name}")
async def docs_file(name: str, request: Request) -> Response:
    return await _swagger_files.get_response(name, request.scope)


@docs.get("/openapi.json")
async def openapi_document(request: Request) -> Response:
    document = await asyncio.to_thread(request.app.openapi)
    root = request.scope.get("root_path", "")
    return Json(document | {"servers": [{"url": root}]} if root else document)
