"""Any kind of agent can be a specialist on the embedded upstream."""

import pytest

from tests.support.client import LEADER
from tests.support.scripted_model import HANG_UP, Reply, chunk, says
from tests.support.teams import on_model, python


async def test_each_kind_delivers_to_the_leader(start, model):
    agents = [
        {"name": "echo", "kind": "echo"},
        {"name": "custom", "kind": "custom", "handler": "string:capwords"},
        {"name": "cli"} | python("print('cli' in sys.stdin.read(), sys.argv[1])"),
        *on_model(model, "openai"),
        {"name": "chain", "kind": "fallback", "backends": [*on_model(model, "down"), "echo"]},
    ]
    team = await (await start(agents=agents)).client().init(*(agent["name"] for agent in agents))
    model.script(openai=says("A model"), down=Reply([chunk(content="Half"), HANG_UP]))
    texts = ["echo echo: go on", "Go On", "True go on", "A model", "echo echo: go on"]
    assert [(await team.turn(agent["name"], "go on")).text for agent in agents] == texts
    assert [notice.rpartition(": ")[2] for notice in await team.notices(LEADER, "result")] == [
        t.rpartition(": ")[2] for t in texts
    ]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        (python("sys.exit('It broke')"), "exited 1: It broke"),
        (python("pass"), "empty answer"),
        ({"handler": "json:loads"}, "failed: Why"),
        ({"handler": "builtins:int"}, "invalid literal"),
    ],
)
async def test_a_failure_of_any_kind_is_no_result(start, entry, said):
    team = await (await start(agents=[{"name": "a"} | entry])).client().init("a")
    stream = await team.turn("a", '{"error": "Why"}')
    assert (said in stream.error["message"], stream.text) == (True, "")
    assert (await team.notices(LEADER, "result"), len(await team.notices(LEADER, "failure"))) == ([], 1)
