"""The commands in examples/README.md, with the scripted model in place of a key, in a checkout and from a wheel."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.docs import blocks
from tests.support.processes import ROOT, run
from tests.support.scripted_model import calls, dispatches, says
from tests.support.tools import results_in
from tests.support.wheel import use_wheel

COMMANDS = {
    block.split()[2]: shlex.split(block.splitlines()[1])[2:] for block in blocks("examples/README.md", "console")
}


@pytest.fixture(params=["checkout", "wheel"])
async def example(request, home, model):
    """These agents do not name themselves to the scripted model, so all replies are scripted as a leader's."""
    os.environ["MUSTER_MODELS"] = json.dumps([{"name": "scripted", "base_url": model.url}])
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shutil.copytree(ROOT / "examples", home / "examples", ignore=shutil.ignore_patterns("out", "*.jsonl", ".env"))
    if request.param == "wheel":
        await use_wheel(home)

    async def run_example(name, **options):
        folder = f"examples/{name}"
        done = await run(sys.executable, "-m", "app.adapters.cli", *COMMANDS[folder], cwd=folder, **options)
        assert (done.code, "Warning" in done.stderr, "WARNING" in done.stderr) == (0, False, False), done.stderr
        return done

    return run_example


async def test_due_diligence(example, model, home):
    model.script(
        dispatches(lawyer="Find the risks in the contract"),
        calls("search_files", {"query": "change of control"}),
        says("The main customer may leave after a sale."),
        dispatches(accountant="Find unpaid invoices"),
        calls("search_files", {"query": "disputed"}),
        says("One large invoice is disputed."),
        dispatches(writer="Write the report"),
        calls("write_file", {"name": "report.md", "content": "# Do not buy yet"}),
        says("Do not buy yet."),
        says("Not yet: see the report."),
    )
    assert "Not yet: see the report." in (await example("due_diligence")).stdout
    assert "Revenue,4200000" in model.calls[0].text
    assert "[Page 31]" in results_in(model.calls[2])[0]
    assert "[Row 2874]" in results_in(model.calls[5])[0]
    assert (home / "examples/due_diligence/out/report.md").read_text() == "# Do not buy yet"


async def test_the_support_desk(example, model, home):
    model.script(
        dispatches(support="Put the broken kettle of A1 right"),
        calls("shop__look_up", {"order": "A1"}),
        calls("shop__refund", {"order": "A1", "euros": 900}),
        calls("shop__refund", {"order": "A1", "euros": 90}),
        says("I have refunded 90 euros."),
        says("You get 90 euros back."),
    )
    assert "You get 90 euros back." in (await example("support_desk", stdin="Only the kettle\nyes\n")).stdout
    assert (home / "examples/support_desk/refunds.jsonl").read_text() == '{"order": "A1", "euros": 90}\n'


async def test_the_extraction(example, model):
    lines = [{"item": "Rye flour, 25 kg", "quantity": 12, "unit_price": 21.5}]
    invoice = {"number": "2026-0417", "supplier": "Example Mills", "due": "2026-05-17", "currency": "EUR", "total": 258}
    model.script(says("Its values"), says(json.dumps(invoice)), says(json.dumps(invoice | {"lines": lines})))
    assert json.loads((await example("extraction")).stdout)["output"] == invoice | {"lines": lines}
    assert all(text in model.calls[0].text for text in ("2026-0417", "Rye flour, 25 kg"))
