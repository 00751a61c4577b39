import json
from pathlib import Path

import pytest

from tests.support.bank import BANK
from tests.support.docs import need_js_sdk
from tests.support.processes import run
from tests.support.tools import with_tools

SCENARIOS = Path(__file__).parents[1] / "sdks/protocols.mjs"


@pytest.fixture
def desk(start):
    """Starts a gateway whose team `desk` has a writer, and an agent whose refunds need approval."""

    async def start_desk(bank=None, config=None, **team):
        agents = with_tools([BANK | {"approve": ["refund"]} | (bank or {})], support=["bank"], writer=[])
        teams = [{"name": "desk", "agent_names": ["support", "writer"]} | team]
        return await start(**agents, teams=teams, **config or {})

    return start_desk


@pytest.fixture
def in_node():
    """Plays a scenario of `protocols.mjs` on a gateway, and gives what it saw."""
    need_js_sdk()

    async def play(scenario, gateway):
        done = await run("node", str(SCENARIOS), gateway.url, "token-ada", scenario)
        assert done.code == 0, done.stderr
        return json.loads(done.stdout)

    return play
