"""A refund is asked for on one replica and approved on another, with `kill -9` at each stage."""

import asyncio

import pytest

from tests.app.runs.test_people import GUARDED, REFUND, refunds, writing_a_refund
from tests.support.bank import BANK
from tests.support.client import eventually
from tests.support.scripted_model import calls, dispatches, says
from tests.support.tools import results_in, with_tools

pytestmark = pytest.mark.databases

LIMITS = {"lost_after_seconds": 2}


@pytest.fixture
def replicas(configure, spawn):
    async def start_two(server=GUARDED):
        configure(**with_tools([server], support=["bank"], writer=[]), limits=LIMITS)
        return [await spawn(), await spawn()]

    return start_two


@pytest.mark.parametrize("stage", ["writing the call", "waiting", "approved", "calling", "answering"])
async def test_a_refund_is_made_once_or_reported_as_unknown(replicas, spawn, model, stage):
    one, two = await replicas()
    arguments, never = REFUND | ({"stall": True} if stage == "calling" else {}), asyncio.Event()
    support = [writing_a_refund(never)] * (stage == "writing the call") + [calls("bank__refund", arguments)]
    support += [says("Half", after=never)] * (stage == "answering")
    model.script(dispatches(support="Look into A1"), support=support)
    model.script_by_rule(support=says("Refunded"), leader=says("Done"))
    run = await one.client().start("support")
    run.client = two.client()

    if stage == "writing the call":
        await model.called("support")
        await one.stop()
    [entry] = await run.waiting()
    if stage == "waiting":
        await one.stop()
    assert refunds() == []
    assert (await run.settle(entry, decision="approve"))[0] == 200

    if stage in ("approved", "calling", "answering"):
        if stage == "calling":
            await eventually(lambda: asyncio.to_thread(refunds))
        elif stage == "answering":
            await model.called("support", 2)
        await two.stop()
        run.client = one.client()
    outcome = await run.outcome()
    is_unknown = any("may have acted" in warning for warning in outcome["warnings"])
    assert (outcome["final"], len(run.of("input.requested")), len(run.of("input.received"))) == ("Done", 1, 1)
    assert refunds() == [arguments] or (stage, is_unknown, refunds()) == ("approved", True, [])
    assert is_unknown == (stage == "calling") or stage == "approved"
    assert ("may have acted" in results_in(model.calls_of("support")[-1])[0]) == is_unknown


async def test_a_decision_for_a_running_run_outlives_the_replica_that_has_the_run(replicas, model):
    one, two = await replicas()
    model.script(dispatches(support="Refund", writer="Write"), writer=says("Half", after=asyncio.Event()))
    model.script(support=calls("bank__refund", REFUND))
    model.script_by_rule(support=says("Refunded"), writer=says("A text"), leader=says("Done"))
    run = await one.client().start("support", "writer")
    entry = await run.until("input.requested")
    await model.called("writer")
    await one.stop()
    run.client = two.client()
    assert (await run.settle(entry, decision="approve"))[0] == 200
    assert (await run.settle(entry, decision="reject"))[0] == 409
    assert ((await run.outcome())["final"], refunds()) == ("Done", [REFUND])


@pytest.mark.parametrize("writes", ["a tool call", "the answer"])
async def test_a_correction_sent_to_another_replica_is_in_time(replicas, model, writes):
    one, two = await replicas(BANK)
    release = asyncio.Event()
    if writes == "a tool call":
        model.script(dispatches(support="Refund"), says("Corrected"), support=[writing_a_refund(release), says("No")])
    else:
        model.script(says("Wrong", after=release), says("Corrected"))
    run = await one.client().start("support")
    await model.called("support" if writes == "a tool call" else "leader")
    run.client = two.client()
    assert (await run.steer("Refund nothing"))[0] == 202
    release.set()
    assert ((await run.outcome())["final"], refunds()) == ("Corrected", [])
