import pytest

from tests.support.replay import PASSWORD, Replay


@pytest.fixture
def replay(upstream, stack):
    """Puts a replay of DeerFlow behind the gateways that are started after it. Keywords go into `upstream`."""

    async def serve(version="2026-08", **settings):
        served = await stack.enter_async_context(Replay(version, as_bearer=settings.get("auth") == "bearer").serving())
        upstream.settings = {
            "kind": "deerflow",
            "url": served.url,
            "username": "service",
            "password": PASSWORD,
        } | settings
        return served

    return serve
