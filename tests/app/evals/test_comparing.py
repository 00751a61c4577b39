"""`muster eval`: its contenders, its report, its chart and its gate."""

import asyncio
import json
import os
import re
import shlex
import shutil
from xml.etree import ElementTree

import pytest
import yaml

from tests.conftest import KEY
from tests.support.bank import BANK, ledger
from tests.support.docs import blocks
from tests.support.evals import MOCKS, right, runs_of, sums, wrong
from tests.support.processes import ROOT, on_a_terminal, run_muster
from tests.support.scripted_model import calls, dispatches, refuses, says
from tests.support.tools import with_tools

PRICE = {"price": {"input": 100, "output": 200}}


def texts_in(chart):
    return [text.text for text in ElementTree.parse(chart).findall(".//{*}text")]


async def test_an_agent_alone_gets_only_its_prompt_and_gsm8k_works_as_it_is(configure, model, evaluate):
    configure(on_model=PRICE)
    model.script(dispatches(writer="Count"), says("#### 1234"), researcher=says("About $1,200."), writer=says("1234"))
    row = {"question": "How many?", "answer": "2 * 617 = <<2*617=1234>>1234\n#### 1,234"}
    done = await evaluate([row], "--json", contenders=("agent=researcher", "strategy=leader,agent_names=writer"))
    [alone] = model.calls_of("researcher")
    assert alone.messages == [
        {"role": "system", "content": "I am researcher."},
        {"role": "user", "content": "How many?"},
    ]
    assert (done.code, "tools" in alone.body, json.loads(done.stdout)) == (0, False, done.report)
    figures = [(each["score"]["mean"], each["tokens"], each["cost"]) for each in done.report["contenders"]]
    assert figures == [(0, 15, pytest.approx(0.002)), (1, 45, pytest.approx(0.006))]
    assert done.report["contenders"][1]["difference"]["tokens"]["mean"] == 30
    assert "[2/2]" in done.stderr


async def test_a_file_of_contenders_with_a_config_of_their_own(configure, model, evaluate, home):
    (home / "other").mkdir()
    configure(specialists=["critic"])
    (home / "config.yaml").rename(home / "other/config.yaml")
    configure(specialists=["researcher", "writer", "idle"])
    debate = {"strategy": "debate", "rounds": 2, "judge": "writer", "agent_names": ["researcher", "writer"]}
    entries = [
        {"name": "debate", "model": "second"} | debate,
        {"name": "b", "agent": "critic", "config": "config.yaml"},
    ]
    (home / "other/field.yaml").write_text(yaml.safe_dump({"contenders": entries}))
    model.script(researcher=[says("2"), says("3")], writer=[says("4"), says("5"), says("1")], critic=says("7"))
    done = await evaluate(sums(1), contenders=("--contenders", "other/field.yaml"))
    assert [(run["contender"], run["answer"]) for run in done.report["runs"]] == [("debate", "1"), ("b", "7")]
    assert {(call.agent == "critic", call.body["model"]) for call in model.calls} == {
        (False, "second"),
        (True, "deepseek-chat"),
    }


@pytest.mark.parametrize(
    ("contender", "said"),
    [
        ("agent=nobody", "agent=nobody: Unknown agents: 'nobody'"),
        ("team=desk", "There is no team 'desk'"),
        ("strategy=debate,round=2", "Did you mean rounds?"),
        ("strategy=debate,judge=nobody", "judge: agent 'nobody' is not registered"),
        ("agent=writer,strategy=debate", "does not go with `strategy`"),
        ("agent=writer,model=none", "'none'"),
        ("strategy=leader,approve_plans=true", "approve_plans=false"),
        ("config=missing.yaml", "missing.yaml: No such file"),
        ("agent=researcher", "Two contenders are called"),
        ("writer", "is no contender"),
        ("--details", "two or more contenders"),
    ],
)
async def test_a_wrong_contender_is_refused_before_any_call(configure, evaluate, contender, said):
    configure()
    done = await evaluate(sums(1), contenders=("agent=researcher", contender))
    assert (done.code, said in done.stderr) == (2, True), done.stderr


async def test_so_is_a_missing_key_and_an_output_that_would_replace_an_input(configure, evaluate, home):
    configure(on_model={"api_key": "${NO_SUCH_KEY}"}, default_model="deepseek-chat")
    done = await evaluate(sums(1))
    assert (done.code, "Set NO_SUCH_KEY" in done.stderr) == (2, True)
    for flags in (("--chart", "cases.jsonl"), ("--chart", "cases.results.jsonl"), ("--results", "cases.jsonl")):
        done = await evaluate(sums(1), *flags)
        assert (done.code, "another file" in done.stderr) == (2, True)


async def test_a_failed_run_scores_0_and_keeps_its_tokens(configure, model, evaluate):
    configure()
    model.script_by_rule(researcher=right)
    model.script(writer=[says("1"), refuses(400, "Out of ink")])
    pair = ("agent=researcher", "strategy=sequential,name=two")
    done = await evaluate(sums(2), "--concurrency", "1", contenders=pair)
    two = done.report["contenders"][1]
    assert (done.code, two["score"]["mean"], two["failed"], two["total_tokens"]) == (0, 0.5, 1, 45)
    assert re.search(r"two, case 2: failed\..*Out of ink", done.stdout)


async def test_a_run_that_waits_for_a_person_fails_and_its_tool_is_not_called(configure, model, evaluate):
    configure(**with_tools([BANK | {"approve": True}], writer=["bank"], researcher=[]))
    model.script(researcher=says("1"), writer=calls("bank__refund", {}))
    done = await evaluate(sums(1))
    assert (done.code, runs_of(done), runs_of(done, "tokens"), ledger()) == (0, [0], [15], [])
    assert runs_of(done, "reason")[0].startswith("needs a person")


@pytest.mark.databases
async def test_the_users_conversation_stays_the_latest(configure, model, evaluate):
    configure()
    model.script(says("Mine"), says("1"), says("Again"), writer=says("1"))
    await run_muster("ask", "Remember this")
    await evaluate(sums(1), contenders=("agent=writer", "strategy=leader"))
    await run_muster("ask", "--continue", "And now?")
    assert ("Remember this" in model.calls[-1].text, "Say 1" in model.calls[-1].text) == (True, False)


async def test_history_and_files_reach_the_model_and_a_bad_file_stops_all(configure, model, evaluate, home):
    configure()
    model.script_by_rule(researcher=wrong, writer=wrong)
    (home / "rent.txt").write_text("The rent is 4711")
    row = sums(1)[0] | {"history": [{"role": "user", "content": "I am Ada"}], "files": ["rent.txt"]}
    await evaluate([row])
    (home / "rent.txt").write_text("The rent is 4712")
    await evaluate([row])
    seen = [("I am Ada" in call.text, re.search(r"471\d", call.text)[0]) for call in model.calls]
    assert seen == [(True, "4711")] * 2 + [(True, "4712")] * 2
    (home / "a.pdf").write_text("Hello")
    done = await evaluate([*sums(1), row | {"files": "a.pdf"}])
    assert (done.code, "cases.jsonl: line 2: a.pdf cannot be read" in done.stderr, len(model.calls)) == (2, True, 4)


async def test_as_many_runs_go_at_once_as_asked_and_no_repeat_is_cached(configure, model, evaluate):
    configure(coordinator={"cache": True})
    together = asyncio.Barrier(6)
    model.script_by_rule(researcher=says("It is 1", after=together), writer=says("It is 1", after=together))
    done = await evaluate(sums(5), "--limit", "2", "--repeats", "3", "--concurrency", "6")
    assert (len(model.calls), runs_of(done)) == (12, [1, 1, 1, 0, 0, 0])
    assert done.report["contenders"][1]["difference"]["score"]["cases"] == 2


async def test_the_gate_tells_a_real_difference_from_noise(configure, model, evaluate):
    configure()
    model.script_by_rule(researcher=right, writer=wrong)
    few = await evaluate(sums(3), "--fail-if-worse")
    assert (few.code, "may be noise" in few.stdout) == (0, True)
    assert (await evaluate(sums(3), "--min-score", "0.1")).code == 3
    many = await evaluate(sums(10), "--fail-if-worse")
    assert (many.code, "may be noise" in many.stdout, "beyond noise" in many.stderr) == (3, False, True)
    swapped = {"contenders": ("agent=writer", "agent=researcher")}
    assert (await evaluate(sums(10), "--fail-unless-better", "--min-score", "1", **swapped)).code == 0
    assert (await evaluate(sums(3), "--fail-unless-better", **swapped)).code == 3
    assert [(await evaluate(sums(3), "--min-score", bad)).code for bad in ("80", "nan")] == [2, 2]


async def test_an_outage_passes_no_gate(configure, model, evaluate):
    configure()
    model.script_by_rule(researcher=refuses(401), writer=refuses(401))
    done = await evaluate(sums(2), "--fail-if-worse")
    assert (done.code, "Every run has failed" in done.stderr) == (1, True)
    model.script_by_rule(writer=wrong)
    assert (await evaluate(sums(2), "--fail-if-worse", "--retry-failed")).code == 3


async def test_names_and_answers_stay_text_and_the_chart_goes_by_price(configure, model, evaluate, home):
    configure(on_model=PRICE)
    model.script_by_rule(researcher=right, writer=says("\x1b[H[bold]No\nGate failed"))
    name = "<script>&[red]\x1b\uffff"
    done = await evaluate(
        sums(2), "--chart", "out/c.svg", "--details", contenders=("agent=researcher", f"agent=writer,name={name}")
    )
    assert "  Answer: [H[bold]No\n    Gate failed" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    texts = texts_in(home / "out/c.svg")
    assert (texts[0], texts[-1].partition(" (")[0]) == ("Score against cost", "<script>&[red]: score 0.000")
    best, worst = ElementTree.parse(home / "out/c.svg").findall(".//{*}circle")[::2]
    assert (best.get("cx") == worst.get("cx"), int(best.get("cy")) < int(worst.get("cy"))) == (True, True)

    unpriced = await evaluate(sums(2), "--chart", "c.svg", contenders=("agent=writer", "agent=writer,model=second"))
    assert (texts_in(home / "c.svg")[0], unpriced.report["contenders"][1]["cost"]) == ("Score against tokens", None)


async def test_no_secret_reaches_an_output(configure, model, evaluate, home):
    configure(on_model={"headers": {"x-team": "Token hush-hush-hush"}})
    os.environ["OTHER_TOKEN"] = "from-the-environment"
    said = f"The bearer of {KEY}, hush-hush-hush and from-the-environment"
    model.script(researcher=refuses(401, f"Wrong key {KEY}"), writer=says(said))
    done = await evaluate(sums(1), "--details", "--chart", "chart.svg")
    written = "".join((home / name).read_text() for name in ("report.json", "chart.svg", "cases.results.jsonl"))
    assert not re.search(f"{KEY}|hush|from-the", written + done.stdout + done.stderr)
    assert runs_of(done, "answer") == ["The bearer of ***, *** and ***"]


async def test_a_terminal_gets_a_bar(configure, home):
    configure(agents=MOCKS)
    (home / "c.csv").write_text("question,expected\nSay 1,1\n")
    screen = await on_a_terminal("eval", "c.csv", "agent=researcher", "agent=writer")
    assert (b"2/2" in screen, b"0 failed" in screen, b"scored 1" in screen) == (True, True, False)


async def test_the_demo_needs_no_key_config_or_cases(home):
    done = await run_muster("eval", "--demo", "--limit", "1", "--json")
    scores = {each["name"]: each["score"]["mean"] for each in json.loads(done.stdout)["contenders"]}
    assert scores == {"agent=researcher": 1, "strategy=leader": 0, "strategy=debate,rounds=1": 0}
    assert (done.code, (home / "data").exists()) == (0, False)


async def test_the_commands_in_the_docs(configure, model, home):
    page = "docs/guides/evals.md"
    agents = ["researcher", "analyst", "writer"]
    configure(agents, on_model=PRICE, teams=[{"name": "desk", "agent_names": agents}])
    shutil.copytree(ROOT / "examples/evals", home / "examples/evals")
    for name, language in {"cases.csv": "csv", "contenders.yaml": "yml", "scorers.py": "python"}.items():
        (home / name).write_text(blocks(page, language)[0])
    known = {"eggs": "18", "lunch": "$7.50", "colder": "-3", "larger": "9.9", "15%": "12"}

    def answer(call):
        return says(next((value for word, value in known.items() if word in call.text), "1248"))

    def lead(call):
        return answer(call) if "Checked" in call.text else dispatches(writer="Check it")

    model.script_by_rule(leader=lead, researcher=answer, writer=says("Checked"))
    model.script_by_rule(analyst=lambda call: says("9.11") if "larger" in call.text else answer(call))
    for block in blocks(page, "console"):
        command, *shown = block.splitlines()
        done = await run_muster(*shlex.split(command)[2:])
        assert done.code == 0, done.stderr
        if shown:
            assert list(map(without_seconds, done.stdout.splitlines())) == list(map(without_seconds, shown))


def without_seconds(line):
    return re.sub(r"seconds +[-+].*| \d+\.\d$", "", line).split()
