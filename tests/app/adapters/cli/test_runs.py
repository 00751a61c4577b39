import asyncio
import json
import os

import pytest

from tests.support.processes import run_muster
from tests.support.scripted_model import calls, dispatches, refuses, says


@pytest.fixture(autouse=True)
def _on_the_gateway(gateway):
    os.environ.update(MUSTER_URL=gateway.url, MUSTER_TOKEN="token-ada")


async def test_a_waiting_run_is_listed_shown_approved_and_followed(ada, model):
    model.script(dispatches(writer="A"), dispatches(writer="B"), says("42"), writer=says("Text"))
    run = await ada.start("writer", message="Why\n\x1b[2Jnot?", approve_plans=True)
    await run.until("plan.proposed")
    await run.decide("reject")
    await run.until("plan.proposed")

    [line] = (await run_muster("runs", "list", "--status", "Waiting")).stdout.splitlines()
    assert (line.split()[:2], line.endswith("Why [2Jnot?")) == ([run.id, "waiting"], True)
    assert "waits for a decision:\n-> writer: B\n" in (await run_muster("runs", "show", run.id)).stdout
    followed = await run_muster("runs", "follow", run.id.upper(), "--approve", stdin="yes\n")
    assert (followed.code, followed.stderr.count("Run this plan?")) == (0, 1)
    assert "[writer] Text\n[main-agent] 42\n\nAnswer:\n42" in followed.stdout
    assert json.loads((await run_muster("runs", "show", run.id, "--json")).stdout) == await run.get()


async def test_a_run_is_cancelled_and_following_it_is_then_a_failure(ada, model):
    model.script(says("HalfHalf", after=asyncio.Event()))
    run = await ada.start("writer")
    await run.until("turn.delta")
    assert (await run_muster("runs", "cancel", run.id)).stdout == f"Run {run.id}: cancelled\n"
    followed = await run_muster("runs", "follow", run.id)
    assert (followed.code, "Answer" in followed.stdout, "cancelled" in followed.stderr) == (1, False, True)


@pytest.mark.parametrize(("run_id", "said"), [("../../agents", "not the id of a run"), ("0" * 32, "You have no run")])
async def test_a_wrong_id_is_one_line(run_id, said):
    done = await run_muster("runs", "follow", run_id)
    assert (done.code, done.stderr.count("\n"), said in done.stderr) == (1, 1, True)


async def test_what_is_pending_is_listed_and_decided_and_a_run_is_steered(ada, model):
    model.script(calls("ask_user", {"question": "Which\x1b[2J order?", "options": ["A1"]}), says("Done"))
    run = await ada.start("writer", ask_user=True)
    [entry] = await run.waiting()
    listed = (await run_muster("runs", "pending")).stdout
    assert listed == f"{run.id} {entry['id']}\nmain-agent asks: Which[2J order?\n  1. A1\n\n"
    assert entry["id"] in (await run_muster("runs", "show", run.id)).stdout
    assert (await run_muster("runs", "steer", run.id, "Be brief")).code == 0
    for flags, code in (((), 2), (("--approve",), 1), (("--answer", "A1"), 0), (("--reject",), 1)):
        assert (await run_muster("runs", "decide", run.id, entry["id"], *flags)).code == code, flags
    assert (await run.outcome())["final"] == "Done"
    assert all(text in model.calls[-1].text for text in ("answers: A1", "Be brief"))
    assert (await run_muster("runs", "pending")).stdout == "Nothing waits for you.\n"


async def test_a_failed_run_is_retried(ada, model):
    model.script(refuses(401), says("Done"))
    run = await ada.start("writer")
    await run.outcome()
    retry = (await run_muster("runs", "retry", run.id, "--max-calls", "5")).stdout.strip()
    shown = json.loads((await run_muster("runs", "follow", retry, "--json")).stdout)
    assert (shown["final"], shown["retry_of"], shown["budget"]["max_calls"]) == ("Done", run.id, 5)
