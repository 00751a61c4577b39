"""A data folder that a release has written is read, and its work finished, by every later version.

To keep this version's: `MUSTER_TEST_KEEP_DATA_FOLDER=1 pytest tests/app/test_data_folder.py`. Never change a kept one.
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from app.services import open_store
from app.settings import load_settings
from app.store.encryption import SecretCipher
from muster import __version__
from tests.support.client import LEADER, RUNS, Run, Team
from tests.support.processes import ROOT, run_muster
from tests.support.scripted_model import dispatches, says

KEPT = ROOT / "tests/data/folders"
KEEPS = bool(os.environ.get("MUSTER_TEST_KEEP_DATA_FOLDER"))
REGISTERED_KEY = "sk-registered-0123456789"
LIMITS = {"session_seconds": 10**10, "trace_days": 10**5}
"""Under which nothing in a folder expires."""


async def shown_to(owner):
    """All that the folder holds, as its owner reads it."""
    threads = sorted(thread["thread_id"] for thread in await owner.ok("POST", "/api/threads/search"))
    runs = [Run(owner, run["run_id"]) for run in (await owner.ok("GET", RUNS))["runs"]]
    for run in runs:
        await run.until("plan.proposed" if (await run.get())["status"] == "waiting" else "run.finished")
    return {
        "threads": {thread_id: await owner.messages(thread_id) for thread_id in threads},
        "runs": [await run.get() for run in runs],
        "events": [run.events for run in runs],
        "traces": [trace["run_id"] for trace in (await owner.ok("GET", "/runs"))["runs"]],
        "agent": await owner.ok("GET", "/api/agents/poet"),
        "session": await owner.event("status", session_id="desk"),
        "session's agents": await owner.event("agents", session_id="desk"),
    }


def holds(found, expected):
    """A later version may add fields."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


async def write_folder(folder, home, gateway, model):
    token = (await run_muster("token", "--name", "owner", "--role", "admin")).stdout.strip()
    owner = gateway.client(token=token)
    await owner.ok("POST", "/api/agents", {"name": "poet", "description": "Rhymes.", "soul": "I am poet."})
    agents = [{"name": "echo", "kind": "echo"}, {"name": "keyed", "kind": "deepseek", "api_key": REGISTERED_KEY}]
    assert (await owner.register(*agents, session_id="desk"))[0] == 200
    await owner.run("Remember 天空", "sequential", order=["echo"], session_id="desk")

    model.script(dispatches(researcher="Dig"), says("42"), dispatches(poet="Rhyme"), researcher=says("Facts 天空"))
    await (await owner.start("researcher", "writer")).outcome()
    await (await owner.start("poet", "writer", approve_plans=True)).until("plan.proposed")
    shown = await shown_to(owner)

    (folder / "data").mkdir(parents=True)
    (folder / "shown.json").write_text(json.dumps({"token": token} | shown, indent=1) + "\n")
    shutil.copy(home / "data/encryption-key", folder / "data")
    with closing(sqlite3.connect(home / "data/muster.db")) as db:
        db.execute("VACUUM INTO ?", [str(folder / "data/muster.db")])


async def read_and_finish(folder, home, start, model):
    os.environ["MUSTER_DATA_DIR"] = str(shutil.copytree(folder / "data", home / "copy"))
    shown = json.loads((folder / "shown.json").read_text())
    owner = (await start(limits=LIMITS)).client(token=shown.pop("token"))
    found = await shown_to(owner)
    assert holds(found, shown), found

    waiting, finished = found["runs"]
    assert (waiting["status"], finished["final"], len(found["threads"])) == ("waiting", "42", 6)
    assert len(await Team(owner, finished["thread_ids"]).notices("writer", "result")) == 1
    async with open_store(settings := load_settings()) as database:
        cipher = await SecretCipher.open(settings, database)
    with closing(sqlite3.connect(home / "copy/muster.db")) as db:
        [(entry,)] = db.execute("SELECT entry FROM registrations WHERE name = 'keyed'")
    assert REGISTERED_KEY in cipher.decrypt(entry)

    model.script(says("A verse it is"), poet=says("Blue, true"))
    run = Run(owner, waiting["run_id"], Team(owner, waiting["thread_ids"]))
    assert (await run.decide())[0] == 200
    done = await run.outcome()
    assert (done["final"], [turn["agent"] for turn in done["turns"]]) == ("A verse it is", [LEADER, "poet", LEADER])
    assert [len(await run.team.notices("writer", kind)) for kind in ("dispatch", "result")] == [1, 1]


@pytest.mark.parametrize("version", sorted({"0.1.0", *(folder.name for folder in KEPT.glob("*"))}))
async def test_a_kept_folder_is_read_and_its_waiting_run_finished(version, home, start, model):
    await read_and_finish(KEPT / version, home, start, model)


async def test_this_version_writes_a_folder_that_can_be_kept(home, start, model, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "host")
    folder = KEPT / __version__ if KEEPS else home / "kept"
    await write_folder(folder, home, await start(limits=LIMITS), model)
    stored = (folder / "data/muster.db").read_bytes()
    assert [text for text in (str(home), str(ROOT), "127.0.0.1", REGISTERED_KEY) if text.encode() in stored] == []
