"""A run is stopped after each write of its journal in turn, and must come to the same answer from what is stored."""

import asyncio
import hashlib
import json
import random
import re
from collections import Counter

import pytest

from app.runs.journal import SqlJournal
from app.workload import HandedOver
from tests.support.bank import BANK, ledger
from tests.support.scripted_model import Reply, chunk, dispatches, ending, tool_call
from tests.support.tools import with_tools

pytestmark = [pytest.mark.databases, pytest.mark.fuzz]

STRATEGIES = {
    "leader": {},
    "broadcast": {"rounds": 2},
    "sequential": {"order": ["a", "b", "a"]},
    "debate": {"rounds": 1},
    "supervisor": {},
    "consensus": {},
    "relay": {"rounds": 1, "order": ["a", "b", "a"]},
}
TASKS = [("t1", "a", []), ("t2", "b", []), ("t3", "b", ["t1"])]


class Team:
    """Each turn first refunds and looks up, and then answers with a digest of what it was told."""

    def __init__(self, strategy):
        self.strategy = strategy
        self.pace = random.Random(0)
        self.asked = Counter()
        """By job and by the mark that the reply carries."""

    def __call__(self, call):
        job = int(re.search(r"Job (\d+)", call.text)[1])
        told = "\n".join(each["content"] for each in call.messages if each["role"] == "user")
        if self.strategy == "leader":  # Notices arrive in any order, and a specialist may or may not have heard them.
            told = str(sorted(re.findall(r"said-\w+", told))) if call.agent == "leader" else told.rpartition("\n")[2]
        results = [each["content"] for each in call.messages if each["role"] == "tool"][-1:]
        mark = hashlib.sha256(re.sub(r"Job \d+", "", f"{call.agent}{told}{results}").encode()).hexdigest()[:8]
        self.asked[job, mark] += 1

        if call.agent == "leader" and not results:
            return dispatches(a=f"First {mark}", b="Second")
        if call.agent != "leader" and not results:
            used = [tool_call(0, "bank__refund", {"job": job, "for": mark}), tool_call(1, "bank__lookup", {})]
            return Reply([self.pace.random() / 50, *used, *ending("tool_calls")])
        text = f"Job {job} said-{mark}"
        if "Reply with JSON" in told:
            tasks = [
                {"id": name, "description": f"{name} {mark}", "agent": to, "depends_on": on} for name, to, on in TASKS
            ]
            text = json.dumps({"tasks": tasks})
        return Reply([self.pace.random() / 50, chunk(content=text), *ending()])


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_a_stop_after_any_write_changes_no_answer_and_repeats_no_finished_call(
    start, model, monkeypatch, strategy
):
    ada = (await start(**with_tools([BANK], a=["bank"], b=["bank"]))).client()
    model.script_by_rule(**dict.fromkeys(("leader", "a", "b"), team := Team(strategy)))
    writes, stored, write = Counter(), {}, SqlJournal._write

    async def write_and_perhaps_stop(journal, batch):
        """Job N loses all that it has in memory after its Nth write, as it would in a kill."""
        await write(journal, batch)
        job = int(journal.state.started.message.removeprefix("Job "))
        writes[job] += 1
        if writes[job] <= job:
            finished = [event.data for event in batch.events if event.type == "turn.finished"]
            stored[job] = stored.get(job, "") + str([batch.steps, finished])
        if writes[job] == job:
            journal._loss = HandedOver()
            journal.cancel_scope.stop(journal._loss)

    async def outcome(job):
        done = await (
            await ada.start("a", "b", message=f"Job {job}", strategy=strategy, **STRATEGIES[strategy])
        ).outcome()
        assert done["status"] == "succeeded", done["detail"]
        return done

    monkeypatch.setattr(SqlJournal, "_write", write_and_perhaps_stop)
    whole = await outcome(0)
    jobs = range(1, writes[0] + 5)
    runs = dict(zip(jobs, await asyncio.gather(*map(outcome, jobs)), strict=True))

    assert {run["final"].replace(f"Job {job}", "Job 0") for job, run in runs.items()} == {whole["final"]}
    assert {len(run["turns"]) for run in runs.values()} == {len(whole["turns"])}
    assert [(job, mark) for (job, mark), times in team.asked.items() if times > 1 and mark in stored[job]] == []
    refunds = Counter(json.dumps(call["arguments"]) for call in ledger("refund"))
    assert set(refunds.values()) == {1}
    assert sum(any(turn["attempt"] > 1 for turn in run["turns"]) for run in runs.values()) > len(jobs) / 3
