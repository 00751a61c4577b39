"""Whatever users, models and providers write, each command shows as text."""

import json
import os
import re

from tests.support.processes import on_a_terminal, run_muster
from tests.support.scripted_model import dispatches, refuses, replies, says
from tests.support.teams import on_model

HOSTILE = "<\x1b]0;title\x07\x9b2J\r\x08\u202e\u2066\u2028[/bold][red]:smile:\nFORGED>"
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u202e\u2066]")


def shown(done):
    text = done.stdout + done.stderr
    assert (CONTROL.findall(text), "Traceback" in text) == ([], False), text
    return text


async def test_a_run_in_a_pipe_forges_no_line_and_its_json_loses_nothing(gateway, ada, model):
    os.environ.update(MUSTER_URL=gateway.url, MUSTER_TOKEN="token-ada")
    model.script(dispatches(writer=HOSTILE, researcher="Dig"), refuses(400, HOSTILE))
    model.script(writer=says(HOSTILE), researcher=refuses(400, HOSTILE))
    run = await ada.start("writer", "researcher", message=HOSTILE, approve_plans=True)
    await run.until("plan.proposed")
    for command in (["list"], ["show", run.id], ["follow", run.id, "--approve"], ["show", run.id]):
        text = shown(await run_muster("runs", *command, stdin="yes\n"))
        assert ("[/bold][red]" in text, "\nFORGED" in text) == (True, False), text
    assert json.loads(shown(await run_muster("runs", "show", run.id, "--json"))) == await run.get()


async def test_a_terminal_gets_no_sequence_or_markup_of_theirs(configure, model):
    configure()
    model.script(dispatches(writer=HOSTILE), says(HOSTILE), writer=says(HOSTILE))
    screen = await on_a_terminal("ask", "Why?")
    assert re.findall("\x1b]|[\x07\x08\x9b\u2028\u202e\u2066]", screen.decode()) == []
    assert "<]0;title2J[/bold][red]:smile:" in screen.decode().rpartition("Answer")[2]


async def test_nor_do_the_other_commands_their_warnings_or_their_errors(configure, model):
    configure(agents=[on_model(model, "a")[0] | {"role": HOSTILE}], **{HOSTILE.replace(":", ""): 1})
    model.script(a=replies(HOSTILE))
    assert "== FINAL ==\n<]0;title" in shown(await run_muster("run", "--prompt", HOSTILE, "--rounds", "1", "--trace"))
    await run_muster("token", "--name", HOSTILE)
    for command in (["agents"], ["token", "--list"], ["forget", HOSTILE], ["doctor", "--demo", "--config", HOSTILE]):
        text = shown(await run_muster(*command))
        assert ("FORGED" in text, "\nFORGED" in text) == (True, False), text
    assert "[/bold]" in shown(await run_muster("run", "--prompt", "x", "--strategy", HOSTILE))
