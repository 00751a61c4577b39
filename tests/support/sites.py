"""An HTTP server that a test writes the answers of."""

from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def site(handle):
    """Gives its URL. `handle` answers a request to any path."""
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
