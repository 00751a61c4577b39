"""Builds the ASGI app from settings."""

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from app.adapters.http import (
    a2a,
    ag_ui,
    agents,
    chat,
    coordinator,
    files,
    health,
    login,
    markdown,
    metrics,
    pages,
    runs,
    teams,
    threads,
    turns,
    usage,
)
from app.adapters.http.errors import ErrorBody
from app.adapters.http.lifespan import lifespan
from app.adapters.http.middleware import ForwardedHeadersMiddleware, TelemetryMiddleware, answer_unknown_route
from app.adapters.http.openapi import DocumentedApp, default_error_responses
from app.adapters.http.routing import BodyReader, PathPrefixMiddleware
from app.agents.factory import Overrides
from app.settings import Settings
from muster import __version__


def create_app(settings: Settings, overrides: Overrides | None = None) -> FastAPI:
    app = DocumentedApp(
        title="Muster",
        summary="A gateway that runs teams of AI agents.",
        version=__version__,
        lifespan=lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Its spans would hold each URL's query.
        exception_handlers={HTTPException: answer_unknown_route},
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        openapi_url=None,  # `pages` serves it, and the docs.
    )
    app.state.settings, app.state.overrides = settings, overrides
    app.state.bodies = BodyReader(settings)
    app.state.database = app.state.worker = None  # `run_server` sets these.
    for feature in (
        health,
        login,
        teams,
        runs,
        files,
        threads,
        turns,
        agents,
        usage,
        chat,
        markdown,
        metrics,
        coordinator,
        ag_ui,
        a2a,
    ):
        app.include_router(
            feature.router, responses=None if feature in (chat, a2a) else default_error_responses(ErrorBody)
        )
    for router in (runs.pending, runs.conversations):
        app.include_router(router, responses=default_error_responses(ErrorBody))
    app.include_router(pages.docs)
    if settings.console:
        app.include_router(pages.console)
    app.add_middleware(TelemetryMiddleware, settings.limits.requests)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            # Some front ends send `credentials: "include"`. We read no cookie, so this grants nothing.
            allow_credentials=True,
            expose_headers=[
                "Content-Disposition",
                "Content-Location",
                "Location",
                "Retry-After",
                "X-Request-ID",
                "X-Should-Retry",
            ],
        )
    if settings.path_prefix:
        routes = [route.path for route in iter_route_contexts(app.routes) if route.path]
        app.add_middleware(PathPrefixMiddleware, settings.path_prefix, routes)
    app.add_middleware(ForwardedHeadersMiddleware, settings.trusted_proxies)
    return app
