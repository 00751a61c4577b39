"""What `muster eval` keeps, and what it pays for again."""

import asyncio
import json
import os
import signal

import pytest

from tests.support.evals import MOCKS, right, runs_of, sums
from tests.support.processes import MUSTER, started
from tests.support.scripted_model import refuses, says


def agent(name, **more):
    return {"name": name, "kind": "model", "system_prompt": f"I am {name}."} | more


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
async def test_a_stopped_evaluation_loses_no_finished_run_and_repeats_none(
    configure, model, evaluate, home, stop, code
):
    configure()
    (home / "cases.jsonl").write_text("\n".join(map(json.dumps, sums(3))))
    model.script(writer=[says("1"), says("Half", after=asyncio.Event())])
    model.script_by_rule(researcher=right, writer=right)
    command = (MUSTER, "eval", "cases.jsonl", "agent=researcher", "agent=writer", "--concurrency", "1")
    environment = {"env": os.environ | {"TMPDIR": str(home)}}
    async with started(*command, stderr=asyncio.subprocess.PIPE, **environment) as process:
        await model.called("writer", 2)
        process.send_signal(stop)
        said = (await process.communicate())[1]
        assert (await process.wait(), b"Traceback" in said, b"goes on from them" in said) == (code, False, code > 0)
    with (home / "cases.results.jsonl").open("ab") as results:
        results.write('{"kind":"run","key":"ab","answer":"租'.encode()[:-1])

    for _ in range(2):
        done = await evaluate(sums(3))
        assert (done.code, runs_of(done), len(model.calls)) == (0, [1, 1, 1], 4 + 3)


async def test_only_what_is_new_or_changed_is_run(configure, model, evaluate):
    model.script_by_rule(researcher=right, writer=right)

    async def called(*arguments, **options):
        before = len(model.calls)
        assert (await evaluate(*arguments, **options)).code == 0
        return sorted(call.agent[0] + call.messages[-1]["content"][-1] for call in model.calls[before:])

    configure()
    assert await called(sums(1)) == ["r1", "w1"]
    assert await called(sums(2)[::-1]) == ["r2", "w2"]
    assert await called(sums(1), "--repeats", "2") == ["r1", "w1"]
    assert await called([{"question": "Say 1", "expected": "It is 1"}], "--score", "contains") == []
    assert await called(sums(1), contenders=("agent=writer,name=a", "agent=researcher,model=second")) == ["r1"]
    assert await called(sums(1), contenders=("agent=writer", "agent=writer,name=again")) == ["w1"]
    configure(["researcher", "writer", "idle"], on_model={"api_key": "another", "timeout": 7}, language="en")
    assert await called(sums(1)) == []
    configure(agents=[agent("researcher", description="Duties of researcher."), agent("writer", temperature=0)])
    assert await called(sums(1)) == ["w1"]
    configure(on_model={"model": "larger"})
    assert await called(sums(1)) == ["r1", "w1"]


async def test_a_team_is_run_again_when_a_members_skill_changes(configure, model, evaluate, home):
    (skill := home / "skills/sums/SKILL.md").parent.mkdir(parents=True)
    configure(agents=[agent("researcher"), agent("writer", skills=["sums"])])
    model.script(says("1"), says("1"), researcher=says("1"))
    for body in ("Add.", "Add.", "Add twice."):
        skill.write_text(f"---\nname: sums\ndescription: Sums.\n---\n{body}")
        assert (await evaluate(sums(1), contenders=("agent=researcher", "strategy=leader"))).code == 0


async def test_a_failed_run_is_done_again_only_on_request(configure, model, evaluate):
    configure()
    model.script(researcher=says("1"), writer=[refuses(500), says("1")])
    scores = [runs_of(await evaluate(sums(1), *flags)) for flags in ((), (), ("--retry-failed",), ())]
    assert scores == [[0], [0], [1], [1]]


async def test_the_demos_results_never_pass_for_real_ones(configure, model, evaluate):
    configure()
    assert "scripted demo" in runs_of(await evaluate(sums(1), "--demo"), "answer")[0]
    model.script(researcher=says("1"), writer=says("1"))
    assert runs_of(await evaluate(sums(1)), "answer") == ["1"]


async def test_another_file_is_not_taken_for_results(configure, evaluate, home):
    configure()
    (home / "notes.txt").write_text("Mine")
    done = await evaluate(sums(1), "--results", "notes.txt")
    assert (done.code, "notes.txt: line 1" in done.stderr, (home / "notes.txt").read_text()) == (2, True, "Mine")


async def test_a_stored_result_still_counts_in_this_release(configure, evaluate, home):
    """If this fails, a change to the keys has made users pay for all their runs again."""
    configure(agents=MOCKS)
    stored = {"kind": "run", "key": "cbe9ddd57a80b3777beed0906ff92e41", "contender": "a", "case": "1", "repeat": 1}
    (home / "cases.results.jsonl").write_text(json.dumps(stored | {"answer": "Stored"}))
    assert runs_of(await evaluate(sums(1)), "answer") == ["Stored"]


async def test_a_case_that_is_too_long_for_the_model_fails_alone(configure, model, evaluate):
    configure(on_model={"context_tokens": 4000})
    model.script_by_rule(researcher=right, writer=right)
    done = await evaluate([{"question": "word " * 4000, "expected": 1}, *sums(1)])
    assert runs_of(done) == [0, 1]
