"""Follows docs/tutorial.md step by step, with the scripted model at the address of its local one."""

import os
import re
import shlex
import sys
from pathlib import Path

from tests.support.docs import LOCAL_MODEL
from tests.support.processes import ROOT, run, run_muster
from tests.support.scripted_model import calls, dispatches, says
from tests.support.tools import results_in

STEP = re.compile(r"(?:`(?P<file>[\w.]+)`[^`\n]*:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```$", re.S | re.M)
"""A block, and the file that the sentence before it names."""
APPROVAL = re.compile(r"^(\w+ wants to call .*?^Make this call[^:]*: )(.*?\n)", re.S | re.M)
"""A question on standard error, and the answer that the user types."""
REPLIES = [
    calls("door_code", {"door": "front"}),
    lambda call: says(f"The code is {results_in(call)[0]}."),
    # The team
    dispatches(writer="Write a sign about opening on Sundays."),
    says("Fresh bread, now on Sundays too!"),
    says("Your sign: Fresh bread, now on Sundays too!"),
    # The tool
    dispatches(buyer="Check the stock of flour."),
    calls("store__stock", {}),
    says("We have 20 kg of flour."),
    says("There are 20 kg of flour in the storeroom."),
    # The file
    dispatches(buyer="Compare needs.csv with the stock."),
    calls("store__stock", {}),
    says("We need 50 kg of flour, and have 20."),
    says("You are 30 kg short of flour. There is enough sugar."),
    # The approval
    dispatches(buyer="Order 30 kg of flour."),
    calls("store__order", {"item": "flour", "kilograms": 30}),
    says("The flour is ordered."),
    says("I have ordered 30 kg of flour."),
]


def script(model):
    """The tutorial's agents do not name themselves to the scripted model, so all replies are scripted as a leader's."""

    def next_reply(call):
        reply = REPLIES[len(model.calls) - 1]
        return reply(call) if callable(reply) else reply

    model.script_by_rule(leader=next_reply)


async def follow(model):
    """Do what the page says, in the working folder."""
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8").replace(LOCAL_MODEL, model.url)
    for step in STEP.finditer(page):
        if step["language"] == "console":
            for command in re.split(r"^\$ ", step["text"], flags=re.M)[1:]:
                await check_command(*command.split("\n", 1))
        else:
            edit(Path(step["file"]), step["language"], step["text"])


def edit(file, language, text):
    content = file.read_text() if file.exists() else ""
    if language == "diff":
        lines = text.splitlines(keepends=True)
        old, new = ("".join(line[1:] or "\n" for line in lines if line[0] != mark) for mark in "+-")
        assert content.count(old) == 1, old
        file.write_text(content.replace(old, new))
    else:
        file.write_text(f"{content}\n{text}".lstrip())


async def check_command(command, shown):
    program, *arguments = shlex.split(command)
    typed = found[2] if (found := APPROVAL.search(shown)) else ""
    done = await (run_muster(*arguments, stdin=typed) if program == "muster" else run(program, *arguments))
    assert (done.code, done.stderr) == (0, f"\n{found[1]}" if found else ""), done.stdout
    parts = re.split(r" ?\.\.\.\n", APPROVAL.sub("", shown))
    assert re.fullmatch(".*".join(map(re.escape, parts)), done.stdout, re.S), done.stdout


async def test_each_step_prints_what_is_shown(model):
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script(model)
    await follow(model)
    assert len(model.calls) == len(REPLIES)
    assert "flour,50" in model.calls[10].text, "The buyer has the file."
    assert "30 kg short of flour" in model.calls[13].text, "The leader remembers its last answer."
