"""An existing front end, in Node and in Chromium, against a real server process."""

import asyncio
import json
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from tests.support.docs import blocks, need
from tests.support.processes import run
from tests.support.scripted_model import Reply, chunk, dispatches, dispatches_in_text, ending, says
from tests.support.upstreams import SERVERS

SCRIPT = Path(__file__).with_name("front_end.mjs")


async def front_end(gateway, *specialists, login="visitor"):
    done = await run("node", str(SCRIPT), gateway.url, *specialists, env=os.environ | {"LOGIN": login})
    assert done.code == 0, done.stderr
    return json.loads(done.stdout)


async def test_it_does_a_whole_job_on_the_demo(spawn):
    need("node")
    job = await front_end(await spawn("--demo"), "researcher", "analyst", "writer")
    assert [[agent for agent, _ in dispatched] for dispatched in job["rounds"]] == [["researcher", "analyst", "writer"]]
    assert job["answer"].startswith("[scripted demo] The team has reported: 3 results")


async def test_on_the_documented_config_its_leader_sees_every_result(configure, spawn, model):
    need("node")
    [documented] = blocks("docs/guides/turns.md", "yaml")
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


async def test_in_a_browser_it_does_two_rounds_of_twelve_with_six_connections(configure, spawn, model, page):
    """A connection is free again only once its body has arrived, which this front end never reads."""
    names = [f"agent-{number}" for number in range(12)]
    configure(specialists=names, auth={"passwordless_login": True}, on_model={"context_tokens": 2_000_000})
    gateway = await spawn()
    plans = [dispatches(**dict.fromkeys(names, task)) for task in ("First", "Second")]
    model.script(*plans, says("The answer"))
    for name in names:
        long = ([chunk(content=f"<{name}/{n}>"), *[chunk(content="many words " * 5)] * 1000] for n in (1, 2))
        model.script(**{name: [Reply([*chunks, *ending()]) for chunks in long]})
    node = {"argv": ["", "", gateway.url, *names], "env": {}}
    await page.goto(f"{gateway.url}/health")
    await page.evaluate("node => (window.process = {...node, stdout: {write: (text) => (window.job = text)}})", node)
    await page.add_script_tag(path=SCRIPT, type="module")
    job = json.loads(await (await page.wait_for_function("window.job", timeout=120_000)).json_value())
    assert ([len(tasks) for tasks in job["rounds"]], job["answer"]) == ([12, 12], "The answer")
    assert [len(re.findall(r"<agent-\d+/\d>", call.text)) for call in model.calls_of("leader")] == [0, 12, 24]


@pytest.mark.contract(*SERVERS)
async def test_two_callers_at_once_each_lead_specialists_made_outside_muster(upstream, configure, spawn, model):
    need("node")
    for name in ("scout", "scribe"):
        await upstream.make_agent(name)
    configure(specialists=[], auth={"passwordless_login": True})
    both, all_four = asyncio.Barrier(2), asyncio.Barrier(4)
    plan = replace(dispatches_in_text(scout="Dig", scribe="Draft"), before=both)
    model.script(plan, plan, says("The answer"), says("The answer"))
    model.script(**{name: [says(f"<{name}{n}>", after=all_four) for n in (1, 2)] for name in ("scout", "scribe")})
    gateway = await spawn()
    jobs = await asyncio.gather(*(front_end(gateway, "scout", "scribe", login=name) for name in ("ada", "bob")))
    assert jobs == [{"rounds": [[["scout", "Dig"], ["scribe", "Draft"]]], "answer": "The answer"}] * 2
    heard = [re.findall(r"<sc\w+\d>|What should \w+", call.text) for call in model.calls_of("leader")[2:]]
    assert [len(each) for each in heard] == [3, 3]
    assert not set(heard[0]) & set(heard[1])
