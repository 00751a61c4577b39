"""NUL, half a surrogate pair and huge numbers, from each kind of agent and from tools, on each way to the database."""

import json

import pytest

from tests.support.client import LEADER
from tests.support.scripted_model import Reply, calls, chunk, dispatches, ending, every_time, refuses, replies, says
from tests.support.teams import python
from tests.support.tools import SHOP

pytestmark = pytest.mark.databases

ODD = "A\0B\ud800C"
HUGE = {"prompt_tokens": 2**64 - 1, "completion_tokens": 2**64 - 1, "total_tokens": 2**64 - 1}


def odd(_message):
    return ODD


def oddly_keyed(_message):
    return {ODD: [ODD, 2**70]}


def fails_oddly(_message):
    raise ValueError(ODD)


def streamed_or_whole(text, **options):
    escaped = f"data: {json.dumps(chunk(content=text))}\n\n".encode()
    return lambda call: Reply([escaped, *ending(**options)]) if call.body.get("stream") else replies(text, **options)


def uses_a_tool(call):
    """The tool repeats what it is given."""
    if call.messages[-1]["role"] == "tool":
        return says(call.messages[-2]["content"])
    return calls("shop__stock", {"item": "A\0B"}, {"item": ODD})


async def test_each_is_an_answer_or_the_agents_own_failure_and_all_is_stored(start, model, caplog):
    agents = {
        "returns": {"handler": f"{__name__}:odd"},
        "keyed": {"handler": f"{__name__}:oddly_keyed"},
        "raises": {"handler": f"{__name__}:fails_oddly"},
        "prints": python(r"sys.stdout.buffer.write(b'A\0B\xed\xa0\x80C')", stdin=True),
        "exits": python(r"sys.stderr.buffer.write(b'A\0B\xed\xa0\x80C'); sys.exit(1)", stdin=True),
    } | {name: {"kind": "model", "system_prompt": f"I am {name}."} for name in ("nul", "half", "huge", "refuses")}
    model.script_by_rule(
        nul=streamed_or_whole("A\0B"), half=streamed_or_whole(ODD), huge=streamed_or_whole("A\0B", usage=HUGE)
    )
    agents["uses"] = {"kind": "model", "system_prompt": "I am uses.", "tools": ["shop"]}
    model.script_by_rule(uses=uses_a_tool)
    model.script(refuses=every_time(refuses(400, ODD)))
    gateway = await start(agents=[{"name": name} | entry for name, entry in agents.items()], tool_servers=[SHOP])
    ada = gateway.client("root")

    team = await ada.init(*agents)
    for name in agents:
        await (await team.open(name, "Go\0")).aread()
    results, failures = [await team.notices(LEADER, kind) for kind in ("result", "failure")]
    assert len(results) + len(failures) == len(agents)
    assert {"returns", "keyed", "prints", "nul", "huge"} <= {notice.split()[1] for notice in results}, failures
    assert [notice for notice in results if notice.endswith("A\0B in stock")], results

    model.script(dispatches(**dict.fromkeys(agents, "Go\0")), says("A\0B"))
    led = await (await ada.start(*agents, message="Why\0")).outcome()
    broadcast = await (await ada.start(*agents, strategy="broadcast")).outcome()
    assert (led["final"], broadcast["status"]) == ("A\0B", "succeeded")

    for _ in range(2):
        result = await ada.run("Go\0", "sequential", agents=["returns", "nul"], session_id="odd")
        assert "warnings" not in result["meta"]
        result = await ada.run("Go\0", session_id="odd")
        assert "warnings" not in result["meta"]
    for trace in (await ada.ok("GET", "/runs"))["runs"]:
        assert (await ada.ok("GET", f"/runs/{trace['run_id']}"))["status"] != "running"
    await ada.ok("GET", "/api/usage")
    assert not [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
