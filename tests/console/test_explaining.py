"""What the console says of a run: its rounds, its winner, what was not run, and what it has spent."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from tests.support.browser import ask, figure, press, sign_in, status_of, visit
from tests.support.scripted_model import dispatches, refuses, says

PRICE = {"input": 1000, "output": 2000}


def row_of(page, task):
    return page.locator(".rounds ul li", has_text=task)


async def choose(page, strategy, **fields):
    await page.get_by_label("Strategy").select_option(strategy)
    await page.get_by_text("Budget", exact=True).click()
    for label, value in fields.items():
        await page.get_by_role("spinbutton", name=label).fill(value)


async def test_a_debate_takes_its_options_and_shows_its_rounds_and_its_judge(page, gateway, model):
    await sign_in(page, gateway.url)
    await choose(page, "debate", Rounds="2")
    await page.get_by_label("Judge").select_option("writer")
    model.script(researcher=[says("Yes"), says("Still")], writer=[says("No"), says("Hardly"), says("Ruling")])
    await ask(page)
    await expect(page.locator(".verdict")).to_have_text("writer judged the debate, and wrote this answer.")
    await expect(page.locator(".rounds h3")).to_have_text(["Round 1", "Round 2", "Judge"])


@pytest.mark.parametrize(
    ("second_vote", "said", "tally"),
    [
        ("vote:b", "The proposal of b won, with 2 of 2 valid votes.", ["b2"]),
        ("vote:a", "The vote was tied, so a judged the proposals", ["a1", "b1"]),
    ],
)
async def test_a_vote_shows_its_tally_and_its_unreadable_votes(page, start, model, second_vote, said, tally):
    await sign_in(page, (await start(specialists=["a", "b", "c"])).url)
    await choose(page, "consensus")
    ruling = [says("Ruling")] if len(tally) > 1 else []
    model.script(a=[says("A"), says("vote:b"), *ruling], b=[says("B"), says(second_vote)], c=[says("C"), says("Hmm")])
    await ask(page)
    await expect(page.locator(".verdict")).to_contain_text(said)
    await expect(page.locator(".verdict")).to_contain_text("named no candidate: the votes of c.")
    await expect(page.locator(".tally li")).to_have_text(tally)


async def test_tasks_of_like_wording_each_have_their_own_status(page, start, model):
    await sign_in(page, (await start(specialists=["supervisor", "researcher", "writer"])).url)
    tasks = [
        {"id": "a", "description": "Dig", "agent": "researcher"},
        {"id": "b", "description": "Write it up", "agent": "writer", "depends_on": ["a"]},
        {"id": "c", "description": "Write it", "agent": "writer"},
    ]
    model.script(supervisor=[says(json.dumps({"tasks": tasks})), says("Report")])
    model.script(researcher=refuses(500), writer=says("Text"))
    await choose(page, "supervisor")
    await ask(page)
    await expect(page.locator(".graph .pill")).to_have_text(["Failed", "Not run", "Done"])
    await expect(row_of(page, "Write it up")).to_contain_text("It needed a, which did not succeed.")


async def test_tasks_that_were_rejected_or_removed_are_marked_as_not_run(page, gateway, model):
    await sign_in(page, gateway.url)
    model.script(dispatches(researcher="Guess"), dispatches(researcher="Dig", writer="Draft"), says("Done"))
    model.script(writer=says("Text"))
    await ask(page, approve=True)
    await press(page, "Reject")
    await expect(row_of(page, "Guess")).to_contain_text("The plan was rejected.Not run")
    await expect(page.get_by_role("textbox", name="Task")).to_have_count(2)
    await page.get_by_role("button", name="Remove").first.click()
    await press(page, "Approve")
    await expect(row_of(page, "Draft").locator(".pill")).to_have_text("Done")
    await expect(row_of(page, "Dig")).to_contain_text("It was edited out of the plan.Not run")
    await expect(page.locator(".answer")).to_be_visible()


async def test_tasks_that_the_budget_had_no_room_for_are_marked_and_the_limit_is_named(page, gateway, model):
    await sign_in(page, gateway.url)
    await choose(page, "leader", Calls="2")
    model.script(dispatches(writer="Draft"), says("Alone"))
    await ask(page)
    await expect(row_of(page, "Draft")).to_contain_text("The budget had no room for it.Not run")
    await expect(status_of(page)).to_have_text("Done, with warnings")
    await expect(figure(page, "ask.budget")).to_have_text("Calls 2 (reached)")
    await expect(page.locator(".composer").get_by_role("spinbutton", name="Calls")).to_have_value("2")


async def test_after_a_budget_stop_the_budget_is_in_view_and_can_be_raised(page, gateway, model):
    await sign_in(page, gateway.url)
    await choose(page, "sequential", Calls="1")
    model.script(researcher=says("Facts"), writer=says("Text"))
    await ask(page)
    await expect(page.get_by_role("alert")).to_contain_text("It reached a limit of its budget: Calls 1.")
    await page.get_by_label("Follow-up").fill("And then?")
    await page.locator(".retry").get_by_role("spinbutton", name="Calls").fill("5")
    await press(page, "Run it again")
    await expect(page.locator(".answer")).to_contain_text("Text")
    await expect(figure(page, "ask.budget")).to_have_text(["Calls 1 (reached)", "Calls 5"])
    await expect(page.locator(".composer").get_by_label("Calls")).to_have_value("5")
    await expect(page.get_by_label("Follow-up")).to_have_value("And then?")


async def test_an_answer_after_every_specialist_has_failed_is_no_green_done(page, gateway, model):
    await sign_in(page, gateway.url)
    model.script(
        dispatches(researcher="Dig", writer="Draft"), says("Sure"), researcher=refuses(500), writer=refuses(500)
    )
    await ask(page)
    await expect(page.locator(".warning strong")).to_contain_text("No task succeeded.")
    await expect(status_of(page)).to_have_text("Done, with warnings")
    await visit(page, "Conversations")
    await expect(page.locator(".list .pill")).to_have_text("Done, with warnings")


async def test_a_silent_provider_and_one_that_is_waited_for_are_told_of(page, start, model):
    await sign_in(page, (await start(on_model={"retries": 1, "backoff": 0})).url)
    busy, never = refuses(429, retry_after="600"), asyncio.Event()
    model.script(dispatches(writer="Draft"), writer=busy, researcher=says("Facts", after=never))
    await ask(page)
    await expect(page.locator(".delays")).to_contain_text(
        re.compile(r"writer waits for its provider.* \d+ s.*slow down")
    )
    await press(page, "Cancel the run")
    await visit(page, "New")
    await page.get_by_role("checkbox", name="writer").uncheck()
    await choose(page, "broadcast")
    await ask(page)
    await expect(page.locator(".delays")).to_contain_text("researcher has written nothing for")


async def test_a_cost_that_lacks_a_price_is_partial_in_the_run_and_in_the_chart(page, start, model):
    agents = [{"name": "writer", "kind": "model", "system_prompt": "I am writer.", "model": "second"}]
    gateway = await start(agents=agents, on_model={"price": PRICE})
    await sign_in(page, gateway.url)
    model.script(dispatches(writer="Draft"), says("Done"), writer=says("Text"))
    await ask(page)
    await expect(figure(page, "run.cost")).to_have_text("0.04 (partial: no price for writer)")
    await visit(page, "Spending")
    await expect(page.get_by_text("there is no price for second")).to_be_visible()
    await expect(page.locator(".columns > span").last).to_have_attribute("title", re.compile(": 0.04$"))
    await expect(page.locator(".columns > span")).to_have_count(30)
    await expect(page.get_by_label("Whose")).to_have_count(0)

    await press(page, "Sign out")
    await sign_in(page, page.url, "token-ops")
    await page.get_by_label("Whose").select_option("token:ada")
    await page.get_by_role("combobox", name="Show").select_option("total_tokens")
    await expect(page.get_by_role("heading", name="Tokens: 45")).to_be_visible()


async def test_a_named_teams_budget_says_that_it_cannot_be_raised(page, start, model):
    line = {"name": "line", "agent_names": ["researcher", "writer"], "strategy": "sequential"}
    await sign_in(page, (await start(teams=[line | {"budget": {"max_calls": 1}}])).url)
    await page.get_by_role("combobox", name="Team").select_option("line")
    await expect(page.get_by_label("Calls")).to_have_attribute("placeholder", "The team's: 1")
    model.script(researcher=says("Facts"))
    await ask(page)
    await page.locator(".retry").get_by_label("Calls").fill("5")
    await press(page, "Run it again")
    await expect(page.locator(".fault")).to_contain_text("This team allows 1 at most.")
