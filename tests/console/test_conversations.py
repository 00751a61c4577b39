"""Conversations in the console: their page, their list, and their agents' threads."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.support.browser import ask, press, sign_in, status_of, text_of, visit
from tests.support.client import RUNS
from tests.support.scripted_model import dispatches_in_text, refuses, says


@pytest.mark.databases
@pytest.mark.contract("embedded", "langgraph")
async def test_questions_and_answers_stand_on_one_page_and_are_deleted_with_their_text(page, gateway, ada, model):
    await sign_in(page, gateway.url)
    model.script(dispatches_in_text(writer="Draft"), says("Because."), says("Quite."), writer=says("Text"))
    await ask(page)
    await expect(page.locator(".answer")).to_contain_text("Because.")
    await page.get_by_label("Follow-up").fill("Sure?")
    await page.keyboard.press("Enter")
    await expect(page.locator(".answer .markdown")).to_have_text(["Because.", "Quite."])
    await expect(page.get_by_label("Follow-up")).to_be_empty()
    assert "Because." in model.calls[-1].text

    await visit(page, "Conversations")
    await page.get_by_role("link", name="Why?").click()
    await expect(page.locator(".question")).to_have_text(["Why?", "Sure?"])
    await expect(page.locator(".lane")).to_have_count(0)
    await page.get_by_text("The team's work").first.click()
    await expect(text_of(page, "writer")).to_have_text("Text")

    operator = gateway.client("ops")
    assert len((await operator.ok("GET", "/runs"))["runs"]) == 2
    page.once("dialog", lambda dialog: dialog.accept())
    await press(page, "Delete")
    await expect(page.get_by_text("There are no conversations yet")).to_be_visible()
    assert (await ada.ok("POST", "/api/threads/search", {}), (await operator.ok("GET", "/runs"))["runs"]) == ([], [])
    await page.go_back()
    await expect(page.get_by_role("alert")).to_contain_text("does not exist")


@pytest.mark.contract("embedded", "langgraph")
async def test_a_thread_read_in_english_is_english_and_says_who_spoke(page, gateway, model):
    await sign_in(page, gateway.url)
    model.script(dispatches_in_text(writer="Draft"), says("Because."), writer=says("Text"))
    await ask(page)
    await expect(page.locator(".answer")).to_be_visible()
    for agent, speakers in (
        ("writer", ["Overheard: the question", "A task from the leader", "writer"]),
        ("main-agent", ["From the user", "main-agent", "Overheard: a result", "main-agent"]),
    ):
        await page.locator(f'[data-agent="{agent}"]').get_by_role("link", name="Thread").click()
        await expect(page.locator(".messages small")).to_have_text(speakers)
        await expect(page.locator(".messages summary")).to_have_text("The server's briefing for its model")
        await expect(page.locator(".messages")).not_to_contain_text(re.compile("[一-鿿]"))
        await press(page, "Back")


@pytest.mark.databases
async def test_the_list_is_searched_paged_and_filtered_by_keyboard_and_keeps_its_place(page, gateway, ada, model):
    model.script_by_rule(writer=lambda call: refuses(401) if "Run 3 " in call.text else says("Done"))
    for number in range(22):
        await (await ada.start("writer", strategy="broadcast", message=f"Run {number} 面包")).outcome()
    await sign_in(page, f"{gateway.url}/#/conversations")
    rows = page.locator(".list a")
    await expect(rows).to_have_count(20)
    await page.get_by_role("button", name="Show older").press("Enter")
    await expect(rows.nth(20)).to_be_focused()
    top = await page.evaluate("scrollY")
    await page.keyboard.press("Enter")
    await expect(page.locator(".question")).to_have_text("Run 1 面包")
    await page.go_back()
    await expect(rows.nth(20)).to_be_focused()
    assert await page.evaluate("scrollY") == top > 0

    await page.get_by_label("Status").select_option("failed")
    await expect(rows).to_have_text([re.compile("Run 3 .*Failed")])
    await page.get_by_label("Status").press("Home")
    await expect(rows).to_have_count(20)
    await expect(page.get_by_label("Status")).to_be_focused()
    await page.get_by_label("Search").fill("面包 21")
    await expect(rows).to_have_count(1)
    await rows.click()
    await page.go_back()
    await expect(page.get_by_label("Search")).to_have_value("面包 21")
    await expect(rows).to_have_count(1)


async def test_a_long_conversation_opens_at_its_end_and_shows_the_rest_on_request(page, gateway, ada, model):
    model.script_by_rule(writer=says("Done"))
    last = None
    for number in range(11):
        last = (await ada.start("writer", strategy="broadcast", message=f"Q{number}", continues=last)).id
        await ada.get(f"{RUNS}/{last}/events")
    await sign_in(page, f"{gateway.url}/#/run/{last}")
    await expect(page.locator(".question").last).to_be_in_viewport()
    await press(page, "Show earlier questions")
    await expect(page.locator(".question")).to_have_text([f"Q{number}" for number in range(11)])


async def test_line_breaks_stay_and_nothing_is_cut_off_on_a_phone(page, gateway, model):
    await page.set_viewport_size({"width": 360, "height": 700})
    await sign_in(page, gateway.url)
    question = "\n".join(f"Line number {number}" for number in range(12))
    model.script(says("Roses are red\nViolets are blue"))
    await ask(page, question)
    await expect(page.locator(".answer .markdown br")).to_have_count(1)
    is_whole = "each => each.scrollHeight <= each.clientHeight && each.scrollWidth <= each.clientWidth"
    shown = page.locator(".question")
    assert (await shown.inner_text(), await shown.evaluate(is_whole)) == (question, True)
    await visit(page, "Conversations")
    assert await page.locator(".list .line").evaluate(is_whole)


async def test_enter_that_settles_chinese_input_sends_nothing(page, gateway, model):
    await sign_in(page, gateway.url)
    model.script(says("Because."), says("好的"))
    await ask(page)
    await page.get_by_label("Follow-up").focus()
    keys = await page.context.new_cdp_session(page)
    await keys.send("Input.imeSetComposition", {"text": "mianbao", "selectionStart": 7, "selectionEnd": 7})
    await keys.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    await keys.send("Input.insertText", {"text": "面包"})
    await page.keyboard.press("Shift+Enter")
    await page.keyboard.type("ok\n")
    await expect(page.locator(".answer .markdown")).to_have_text(["Because.", "好的"])
    assert model.calls[-1].messages[-1]["content"] == "面包\nok"


async def test_a_message_steers_a_run_and_what_is_typed_outlives_a_reload(page, gateway, model):
    await sign_in(page, gateway.url)
    go = asyncio.Event()
    model.script(says("In dollars", after=go), says("In euros"))
    await ask(page)
    await expect(page.locator(".lane")).to_contain_text("In do")
    await page.get_by_label("Message to the team").fill("Use euros")
    await page.reload()
    await press(page, "Send")
    await expect(page.get_by_label("Message to the team")).to_be_empty()
    go.set()
    await expect(page.locator(".answer")).to_contain_text("In euros")
    await expect(page.locator(".question")).to_have_text(["Why?", "Use euros"])


async def test_a_failed_run_says_why_and_is_retried_in_place_on_another_model(page, gateway, model):
    await sign_in(page, gateway.url)
    model.script(dispatches_in_text(writer="Draft"), refuses(401), says("Because."), writer=says("Text"))
    await ask(page)
    await expect(page.get_by_role("alert")).to_contain_text("The provider of deepseek-chat has refused its key.")
    await page.get_by_text("Budget and model").click()
    await page.get_by_role("combobox", name="Model").select_option("second")
    await press(page, "Run it again")
    await expect(status_of(page)).to_have_text(["Failed", "Done"])
    await expect(page.get_by_text("Taken over from the earlier try")).to_have_count(2)
    await page.reload()
    await expect(page.locator(".question")).to_have_text(["Why?"])
    await expect(page.get_by_role("button", name="Run it again")).to_have_count(0)
    assert model.calls[-1].body["model"] == "second"


async def test_a_model_for_the_whole_team_is_replaced_for_the_whole_team_in_a_retry(page, gateway, model):
    await sign_in(page, gateway.url)
    await page.get_by_role("combobox", name="Model").select_option("second")
    model.script(refuses(401), dispatches_in_text(writer="Draft"), says("Because."), writer=says("Text"))
    await ask(page)
    await page.get_by_text("Budget and model").click()
    await page.get_by_role("combobox", name="Model").select_option("deepseek-chat")
    await press(page, "Run it again")
    await expect(page.locator(".answer")).to_contain_text("Because.")
    assert model.calls_of("writer")[0].body["model"] == "deepseek-chat"
