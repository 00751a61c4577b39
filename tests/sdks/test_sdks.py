"""The official LangGraph SDKs, pointed at /api. Nothing here counts frames, which differ between upstreams."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest
from langgraph_sdk import get_client

from tests.sdks import scenarios
from tests.support.docs import blocks, need_js_sdk
from tests.support.processes import run
from tests.support.scripted_model import HANG_UP, Reply, chunk, every_time, says

pytestmark = pytest.mark.contract

HERE = Path(__file__).parent
ANSWER = "An answer,\nwith 你好 and \u2028 in it"


@pytest.fixture(params=["python", "js"])
def play(request, gateway):
    """Runs a scenario of that name on one of the SDKs, and gives what it saw."""
    if request.param == "js":
        need_js_sdk()
    url = f"{gateway.url}/api"

    async def in_python(scenario):
        headers = {"Authorization": "Bearer token-ada"}
        async with asyncio.timeout(120), get_client(url=url, api_key=None, headers=headers) as client:
            return await getattr(scenarios, scenario)(client)

    async def in_js(scenario):
        done = await run("node", str(HERE / "scenarios.mjs"), url, "token-ada", scenario)
        assert done.code == 0, done.stderr
        return json.loads(done.stdout)

    return in_python if request.param == "python" else in_js


def data_of(parts, event):
    return [data for name, data in parts if name == event]


def text_of(parts):
    chunks = [chunk for chunk, about in data_of(parts, "messages") if about["langgraph_node"] == "model"]
    return "".join(chunk["content"] for chunk in chunks)


def dialogue(values):
    return [(message["type"], message["content"]) for message in values["messages"]]


async def test_it_creates_finds_and_deletes_a_thread(play):
    seen = await play("threads")
    assert (seen["got"]["thread_id"], seen["got"]["status"]) == (seen["made"]["thread_id"], "idle")
    assert [(each["thread_id"], each["metadata"]["topic"]) for each in seen["found"]] == [
        (seen["made"]["thread_id"], "bread")
    ]
    assert seen["gone"] == 404


async def test_it_streams_a_turn(play, model):
    model.script(writer=says(ANSWER))
    seen = await play("turn")
    parts = seen["parts"]
    # On a remote upstream a turn has two ids: ours in the header, and the server's in its frame. Either finds it.
    assert (parts[0][0], seen["run_of_frame"] | {"run_id": seen["run"]["run_id"]}) == ("metadata", seen["run"])
    assert (text_of(parts), data_of(parts, "error"), seen["run"]["status"]) == (ANSWER, [], "success")
    assert dialogue(data_of(parts, "values")[-1])[-2:] == [("human", "Question"), ("ai", ANSWER)]


async def test_it_hears_of_a_turn_that_fails(play, model):
    model.script(writer=every_time(Reply([chunk(content="Half"), HANG_UP])))
    seen = await play("turn")
    event, data = seen["parts"][-1]
    assert (event, set(data), seen["run"]["status"]) == ("error", {"error", "message"}, "error")


async def test_it_reads_and_writes_state(play, model):
    model.script(writer=says(ANSWER))
    seen = await play("state")
    assert dialogue(seen["empty"]["values"]) == []
    assert seen["written"]["thread_id"] == seen["thread_id"]
    assert seen["written"]["checkpoint_id"] != seen["empty"]["checkpoint"]["checkpoint_id"]
    assert "Aside" in model.calls_of("writer")[0].text
    assert dialogue(seen["state"]["values"]) == [("human", "Aside"), ("human", "Question"), ("ai", ANSWER)]
    assert seen["history"][0]["values"] == seen["state"]["values"]


async def test_it_cancels_a_turn_and_the_thread_goes_on(play, model):
    model.script(writer=[says("Never finished", after=asyncio.Event()), says(ANSWER)])
    seen = await play("cancel")
    event, data = seen["parts"][-1]
    assert (event, data["error"], seen["run"]["status"]) == ("error", "cancelled", "interrupted")
    await asyncio.wait_for(model.calls_of("writer")[0].abandoned.wait(), 30)
    assert text_of(seen["next"]) == ANSWER


@pytest.mark.parametrize("language", ["python", "js"])
async def test_its_documented_example_runs(gateway, model, language):
    if language == "js":
        need_js_sdk()
    model.script(writer=says("A verse"))
    [example] = [block for block in blocks("docs/guides/turns.md", language) if "langgraph" in block]
    command = ("node", "--input-type=module", "-e") if language == "js" else (sys.executable, "-c")
    example = example.replace("http://127.0.0.1:8000", gateway.url)
    done = await run(*command, example, cwd=HERE, env=os.environ | {"MUSTER_TOKEN": "token-ada"})
    assert (done.code, done.stdout) == (0, "A verse"), done.stderr
