"""Tool calls and questions that wait for a person, in a conversation and in the inbox."""

import pytest
from playwright.async_api import expect

from tests.support.browser import ask, press, sign_in, status_of, visit
from tests.support.scripted_model import dispatches, says
from tests.support.tools import SHOP, results_in, uses, with_tools


def guarded_shop(**more):
    return with_tools([SHOP | {"approve": ["stock"]} | more], clerk=["shop"])


@pytest.mark.databases
async def test_a_tool_call_is_rejected_and_the_next_is_edited_and_runs_for_real(page, start, model):
    await sign_in(page, (await start(**guarded_shop())).url)
    model.script(dispatches(clerk="Count"), says("Done"))
    model.script(clerk=[uses(shop__stock={"item": "gold"}), uses(shop__stock={"item": "rye"}), says("Counted")])
    await ask(page)
    await page.get_by_label("Feedback").fill("Not gold")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator('[data-agent="clerk"] .lane-head .pill')).to_have_text("Paused")
    await press(page, "Reject")
    await expect(page.get_by_label("item")).to_have_value("rye")
    await page.get_by_label("item").fill("spelt")
    await page.reload()
    await press(page, "Approve")
    await expect(page.locator(".answer")).to_contain_text("Done")
    await expect(page.locator(".tool pre + pre").last).to_contain_text("35 spelt in stock")
    await expect(page.get_by_text("ada let clerk use shop__stock.")).to_be_visible()
    assert "Not gold" in results_in(model.calls_of("clerk")[1])[0]


async def test_a_question_is_answered_by_a_choice_in_words_or_not_at_all(page, gateway, model):
    await sign_in(page, gateway.url)
    asked = [{"question": "Which day?", "options": ["Monday", "Sunday"]}, {"question": "Where?"}, {"question": "Who?"}]
    model.script(*(uses(ask_user=each) for each in asked), says("Done"))
    await page.get_by_label("Let agents ask me").check()
    await ask(page)
    await press(page, "Sunday")
    await page.locator(".pending", has_text="Where?").get_by_label("Your answer").fill("In town")
    await page.keyboard.press("Enter")
    await page.locator(".pending", has_text="Who?").get_by_role("button", name="Go on without").click()
    await expect(page.locator(".answer")).to_contain_text("Done")
    await expect(page.locator(".question")).to_have_text(["Why?", "Sunday", "In town", "No answer was given."])
    assert [results_in(call)[0].rpartition(": ")[2] for call in model.calls[1:3]] == ["Sunday", "In town"]


async def test_the_inbox_has_all_that_waits_and_leads_to_its_conversation(page, gateway, ada, model):
    model.script(dispatches(writer="Draft"), uses(ask_user={"question": "Which day?"}), says("Monday it is"))
    await (await ada.start("writer", message="Plan this", approve_plans=True)).until("plan.proposed")
    await (await ada.start("writer", message="Ask me", ask_user=True)).until("input.requested")
    await sign_in(page, gateway.url)
    await expect(page.locator("nav .count")).to_have_text("2")
    await visit(page, "Inbox")
    await expect(page.locator(".pending a")).to_have_text(["Plan this", "Ask me"])
    await page.get_by_label("Feedback").fill("Half typed")
    await page.get_by_label("Your answer").fill("Monday")
    await press(page, "Answer")
    await expect(page.locator("nav .count")).to_have_text("1")
    await page.get_by_role("link", name="Plan this").click()
    await expect(page.locator(".exchange").get_by_label("Feedback")).to_have_value("Half typed")


async def test_a_call_that_needs_an_operator_is_theirs_alone_to_decide(page, start, model):
    gateway = await start(**guarded_shop(approver_role="operator"))
    await sign_in(page, gateway.url)
    model.script(dispatches(clerk="Count"), says("Done"), clerk=[uses(shop__stock={"item": "rye"}), says("21")])
    await ask(page)
    await expect(status_of(page)).to_have_text("Waits for someone else")
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    operator = await page.context.new_page()
    await sign_in(operator, f"{gateway.url}/#/inbox", "token-ops")
    await expect(operator.locator(".pending")).to_contain_text("From another user's run")
    await press(operator, "Approve")
    await expect(operator.get_by_text("Nothing waits for you.")).to_be_visible()
    await expect(page.locator(".answer")).to_contain_text("Done")


async def test_a_decision_that_comes_too_late_is_said_not_to_count(page, gateway, ada, model):
    model.script(dispatches(writer="Draft"), says("Done"), writer=says("Text"))
    await (run := await ada.start("writer", approve_plans=True)).until("plan.proposed")
    await sign_in(page, f"{gateway.url}/#/inbox")

    async def after_another_has_decided(route):
        await run.decide("approve")
        await route.continue_()

    await page.route("**/pending/plan-1", after_another_has_decided)
    await press(page, "Reject")
    await expect(page.get_by_text("Nothing waits for you.")).to_be_visible()
    await expect(page.get_by_role("alert")).to_contain_text("did not count")
    assert (await run.outcome())["final"] == "Done"
