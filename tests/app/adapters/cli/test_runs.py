import asyncio
import json
import os

import pytest

from tests.support.processes import run_muster
from tests.support.scripted_model import dispatches, says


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
