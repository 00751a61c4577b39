"""`muster ask` with files, a schema, approvals and questions, in its own process and on a server."""

import json

import pytest

from tests.app.test_files import WRITERS
from tests.support.bank import BANK, ledger
from tests.support.processes import run_muster
from tests.support.scripted_model import calls, says
from tests.support.tools import SHOP, results_in, uses, with_tools


@pytest.fixture(params=["here", "on a server"])
def asking(request, configure, start):
    async def prepare(**config):
        if request.param == "here":
            configure(**config)
            where = ()
        else:
            where = ("--url", (await start(**config)).url, "--token", "token-ada")

        def ask(*flags, **options):
            return run_muster("ask", "Go", "--strategy", "sequential", "--agents", "writer", *where, *flags, **options)

        return ask

    return prepare


async def test_files_go_in_and_come_out_and_none_is_overwritten_or_hidden(asking, model, home):
    ask = await asking(agents=WRITERS)
    (home / "租金 1.txt").write_text("The rent is 4711")
    (home / "out").mkdir()
    (home / "out/r.md").write_text("Mine")
    writes = calls("write_file", {"name": "r.md", "content": "Report"}, {"name": "../.bashrc", "content": "x"})
    model.script(writer=[writes, says("Written")])
    done = await ask("-f", "租金 1.txt", "--output-dir", "out")
    assert (done.code, "4711" in model.calls[0].text, "租金 1.txt" in model.calls[0].text) == (0, True, True)
    saved = {path.name: path.read_text() for path in (home / "out").iterdir()}
    assert saved == {"r.md": "Mine", "r (2).md": "Report", "bashrc": "x"}
    assert "saved as out/r (2).md" in done.stderr


async def test_a_file_or_a_schema_that_cannot_be_read_is_one_clear_error(asking, home):
    ask = await asking()
    (home / "a.pdf").write_text("Hello")
    done = await ask("-f", "a.pdf")
    assert (done.code, done.stderr.startswith("Error: a.pdf cannot be read. It is damaged")) == (1, True)
    assert [(await ask(*flags)).code for flags in (("-f", "missing"), ("--schema", "a.pdf"))] == [2, 2]


async def test_a_schema_as_notepad_saves_it_gives_a_typed_answer(asking, model, home):
    (home / "schema.json").write_bytes('{"type":\r\n"integer"}'.encode("utf-8-sig"))
    model.script(writer=says("42"))
    assert json.loads((await (await asking())("--schema", "schema.json", "--json")).stdout)["output"] == 42


async def test_a_call_is_edited_and_a_question_is_answered_at_the_terminal(asking, model):
    ask = await asking(**with_tools([SHOP | {"approve": ["stock"]}], writer=["shop"]))
    question = calls("ask_user", {"question": "Which?", "options": ["tea", "rye"]}, text="Let me ask.")
    model.script(writer=[question, uses(shop__stock={"item": "tea"}), says("Counted")])
    done = await ask("--ask-user", stdin='2\n{"item": 5}\n{"item"\n{"item": "oats"}\n')
    assert (done.code, done.stderr.count("Make this call?"), '"item": "tea"' in done.stderr) == (0, 3, True)
    assert results_in(model.calls[1]) == ["The user answers: rye"]
    assert results_in(model.calls[2])[0].endswith("28 oats in stock")
    assert [done.stdout.count(line) for line in ("Let me ask.", "answers: rye", "starting again")] == [1, 1, 0]


async def test_with_no_input_nothing_is_approved(asking, model):
    ask = await asking(**with_tools([BANK | {"approve": True}], writer=["bank"]))
    model.script(writer=calls("bank__refund", {}))
    done = await ask()
    assert (done.code, "before the tool call was decided" in done.stderr, ledger()) == (1, True, [])
