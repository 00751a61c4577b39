"""What release 0.1.0 had stored when it was killed, with runs in every state."""

import asyncio
import hashlib
import json
import re
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from playwright.async_api import expect

from tests.support.browser import sign_in
from tests.support.client import RUNS, Run
from tests.support.processes import ROOT
from tests.support.scripted_model import dispatches, says

pytestmark = pytest.mark.databases

AGENTS = ("supervisor", "researcher", "writer")
TEAM = {"agent_names": AGENTS[1:]}
JOBS = {
    "finished": TEAM,
    "failed": TEAM,
    "waiting": TEAM | {"approve_plans": True},
    "leader": TEAM,
    "supervisor": {"strategy": "supervisor"},
    "broadcast": TEAM | {"strategy": "broadcast", "rounds": 2},
    "sequential": TEAM | {"strategy": "sequential", "order": ["writer", "researcher", "writer"]},
    "debate": TEAM | {"strategy": "debate", "rounds": 2},
    "consensus": TEAM | {"strategy": "consensus"},
    "relay": TEAM | {"strategy": "relay", "rounds": 2},
}
CHAINS = [
    {"id": "a1", "description": "Topic-one", "agent": "researcher", "depends_on": []},
    {"id": "a2", "description": "Topic-two", "agent": "researcher", "depends_on": []},
    {"id": "b1", "description": "Sum up", "agent": "writer", "depends_on": ["a1"]},
    {"id": "b2", "description": "Sum up", "agent": "writer", "depends_on": ["a2"]},
]
"""The second chain overtook the first. Only what it depends on tells `b1` from `b2`."""


def job_of(call):
    return re.search(r"Job-(\w+)", call.text)[1]


def reply_to(call):
    """A digest of the topics and of the other answers that an agent was told, whatever the words around them."""
    job, heard = job_of(call), re.findall(r"said-\w+|Topic-\w+", call.text)
    if call.agent == "leader" and not heard:
        return dispatches(researcher="Topic-one", writer="Topic-two")
    if call.agent == "supervisor" and not heard:
        return says(json.dumps({"tasks": CHAINS}))
    if "agent_names" in JOBS[job] and "strategy" not in JOBS[job]:  # Notices arrive in any order.
        heard = sorted({each for each in heard if each.startswith("said")}) if call.agent == "leader" else []
    return says(f"Job-{job} said-{hashlib.sha256(f'{call.agent}{heard}'.encode()).hexdigest()[:8]}")


def restore(home, database):
    (home / "data").mkdir()
    with closing(sqlite3.connect(file := home / "data/muster.db")) as db:
        db.executescript((ROOT / "tests/data/revision-0005.sql").read_text(encoding="utf-8"))
    if not database.url:
        return
    source, target = sa.create_engine(f"sqlite:///{file}"), sa.create_engine(database.url.replace(":", "+psycopg:", 1))
    with source.connect() as old, target.begin() as new:
        config = Config(attributes={"connection": new})
        config.set_main_option("script_location", str(ROOT / "app/store/migrations"))
        command.upgrade(config, "0005")
        (tables := sa.MetaData()).reflect(new, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            name = table.name
            for row in old.execute(sa.Table(name, sa.MetaData(), autoload_with=old).select()).mappings():
                new.execute(table.insert().values({key: value for key, value in row.items() if value is not None}))
            if "seq" in table.c:
                new.execute(sa.text(f"SELECT setval(pg_get_serial_sequence('{name}', 'seq'), max(seq)) FROM {name}"))
    source.dispose()
    target.dispose()


async def test_its_runs_open_whole_and_finish_as_if_nothing_had_happened(start, model, home, database):
    restore(home, database)
    logged = database.sql("SELECT run_id, id, data FROM run_events")
    messages = database.sql("SELECT * FROM thread_messages")
    model.script_by_rule(**dict.fromkeys(("leader", *AGENTS), reply_to))
    ada = (await start(specialists=AGENTS)).client()

    listed = (await ada.ok("GET", RUNS))["runs"]
    runs = {each["message"].removeprefix("Job-"): Run(ada, each["run_id"]) for each in listed}
    assert [(await runs[job].get())["status"] for job in ("finished", "failed", "waiting")] == [
        "succeeded",
        "failed",
        "waiting",
    ]
    assert (await runs["waiting"].decide())[0] == 200
    await runs["failed"].outcome()
    done = {job: await run.outcome() for job, run in runs.items()}
    done["failed"] = await (await runs["failed"].retry()).outcome()

    served = {(run.id, number): event for run in runs.values() for number, event in enumerate(run.events, 1)}
    assert all(served[run_id, number].items() >= json.loads(data).items() for run_id, number, data in logged)
    assert set(messages) <= set(database.sql("SELECT * FROM thread_messages"))
    assert len((await ada.ok("GET", "/api/multi-agent/conversations"))["conversations"]) == len(JOBS)
    paid = {job: sum(job_of(call) == job for call in model.calls) for job in JOBS}

    async def afresh(job):
        return await (await ada.start(message=f"Job-{job}", **JOBS[job] | {"approve_plans": False})).outcome()

    for job, fresh in zip(JOBS, await asyncio.gather(*map(afresh, JOBS)), strict=True):
        finished = sum(run_id == runs[job].id and '"turn.finished"' in data for run_id, _, data in logged)
        assert (job, done[job]["final"], paid[job]) == (job, fresh["final"], len(fresh["turns"]) - finished)
        assert finished
        if job == "supervisor":
            assert _by_task(done[job]) == _by_task(fresh)


async def test_the_console_shows_its_rounds_and_tasks(page, start, model, home, database):
    restore(home, database)
    model.script_by_rule(**dict.fromkeys(("leader", *AGENTS), reply_to))
    gateway = await start(specialists=AGENTS)
    await sign_in(page, f"{gateway.url}/#/conversations")
    await page.get_by_role("link", name="Job-finished").click()
    await page.get_by_text("The team's work").click()
    await expect(page.locator(".rounds h3")).to_have_text(["Round 1", "Round 2"])
    await expect(page.locator(".rounds ul li", has_text="Topic-one")).to_have_text("researcherTopic-oneDone")
    await page.go_back()
    await page.get_by_role("link", name="Job-supervisor").click()
    await expect(page.locator(".answer")).to_be_visible()
    await page.locator(".work").evaluate("fold => fold.open = true")
    await expect(page.locator(".graph .pill")).to_have_text(["Done"] * len(CHAINS))


def _by_task(run):
    return {turn["task_id"]: turn["text"] for turn in run["turns"] if "task_id" in turn}
