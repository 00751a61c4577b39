"""An existing front end, in Node, against a real server process."""

import asyncio
import json
from pathlib import Path

import yaml

from tests.support.docs import blocks, need
from tests.support.processes import run
from tests.support.scripted_model import Reply, chunk, dispatches, ending, says


async def front_end(gateway, *specialists):
    done = await run("node", str(Path(__file__).with_name("front_end.mjs")), gateway.url, *specialists)
    assert done.code == 0, done.stderr
    return json.loads(done.stdout)


async def test_it_does_a_whole_job_on_the_demo(spawn):
    need("node")
    job = await front_end(await spawn("--demo"), "researcher", "analyst", "writer")
    assert [[agent for agent, _ in dispatched] for dispatched in job["rounds"]] == [["researcher", "analyst", "writer"]]
    assert job["answer"].startswith("[scripted demo] The team has reported: 3 results")


async def test_on_the_documented_config_its_leader_sees_every_result(configure, spawn, model):
    need("node")
    [documented] = blocks("docs/clients.md", "yaml")
    configure(**yaml.safe_load(documented))
    together = asyncio.Barrier(2)

    def slowly(text, *first):
        return Reply([*first, 0.4, chunk(content=text), *ending()])

    model.script(dispatches(researcher="Dig", writer="Draft"), dispatches(writer="Polish"), says("The answer"))
    model.script(researcher=slowly("<facts>", together), writer=[slowly("<draft>", together), slowly("<polish>")])
    job = await front_end(await spawn(), "researcher", "writer")
    assert job == {
        "rounds": [[["researcher", "Dig"], ["writer", "Draft"]], [["writer", "Polish"]]],
        "answer": "The answer",
    }
    results = ("<facts>", "<draft>", "<polish>")
    seen = [[call.text.count(result) for result in results] for call in model.calls_of("leader")]
    assert seen == [[0, 0, 0], [1, 1, 0], [1, 1, 1]]
