"""The form that starts a conversation: its choices, its checks, its files and its typed answers."""

import json

import pytest
from playwright.async_api import expect

from tests.support.browser import ask, press, sign_in, status_of, visit
from tests.support.scripted_model import dispatches, says
from tests.support.tools import uses

DEBATERS = {"name": "desk", "agent_names": ["researcher", "writer"], "strategy": "auto"}
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAIAAAACCAAAAABX3VL4AAAADklEQVR4nGNoaGBoaAAABgYCASzBUNcAAAAASUVORK5CYII="
HAND_OVER = """(element, [how, name, base64]) => {
    const files = new DataTransfer();
    files.items.add(new File([Uint8Array.from(atob(base64), (each) => each.charCodeAt())], name));
    const more = {bubbles: true, cancelable: true, dataTransfer: files, clipboardData: files};
    element.dispatchEvent(how === "drop" ? new DragEvent(how, more) : new ClipboardEvent(how, more));
}"""


async def test_it_keeps_all_its_choices_across_another_view_and_a_reload(page, start):
    await sign_in(page, (await start(teams=[DEBATERS])).url)
    await page.get_by_label("Question", exact=True).fill("Why?")
    await page.get_by_role("checkbox", name="writer").uncheck()
    await page.get_by_label("Show me each plan").check()
    await page.get_by_text("Budget", exact=True).click()
    await page.get_by_label("Calls").fill("7")
    for link in ("Agents", "New"):
        await visit(page, link)
    await page.reload()
    await expect(page.get_by_label("Question", exact=True)).to_have_value("Why?")
    await expect(page.get_by_role("checkbox", checked=True)).to_have_count(2)
    await expect(page.get_by_label("Show me each plan")).to_be_checked()
    await expect(page.get_by_role("spinbutton", name="Calls")).to_have_value("7")


@pytest.mark.parametrize(("choice", "value"), [("Strategy", "auto"), ("Team", "desk")])
async def test_plan_approval_is_never_dropped_in_silence(page, start, model, choice, value):
    await sign_in(page, (await start(teams=[DEBATERS])).url)
    await page.get_by_label("Question", exact=True).fill("Why?")
    await page.get_by_label("Show me each plan").check()
    await page.get_by_role("combobox", name=choice).select_option(value)
    await press(page, "Ask")
    await expect(page.get_by_role("alert")).to_contain_text("Debate, which makes no plan")
    await page.get_by_role("combobox", name="Strategy").select_option("leader")
    model.script(dispatches(writer="Draft"))
    await press(page, "Ask")
    await expect(status_of(page)).to_have_text("Waits for you")


async def test_a_wrong_value_that_is_folded_away_gets_a_message_at_its_field(page, gateway):
    await sign_in(page, gateway.url)
    budget = page.get_by_text("Budget", exact=True)
    await budget.click()
    await page.get_by_label("Calls").fill("1.5")
    await budget.click()
    await ask(page)
    await expect(page.get_by_label("Calls")).to_be_focused()
    await expect(page.get_by_label("Calls")).to_have_accessible_description(
        "Enter a whole number from 1 to 1,000,000,000."
    )
    await page.get_by_label("Calls").fill("2")
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_a_model_with_no_key_is_marked_before_a_run(page, start, model):
    models = [{"name": "paid", "provider": "openai"}, {"name": "local", "base_url": model.url}]
    await sign_in(page, (await start(models=models, default_model="paid")).url)
    choice = page.get_by_role("combobox", name="Model")
    await expect(choice.locator("option")).to_have_text(["Their own", "paid (no key)", "local"])
    await expect(page.locator(".warning")).to_contain_text("No key is set for paid.")
    await choice.select_option("local")
    await expect(page.locator(".warning")).to_have_count(0)
    await choice.select_option("paid")
    await ask(page)
    await expect(page.get_by_role("alert")).to_contain_text("The model paid has no key. Pick another")


async def test_files_are_dropped_pasted_and_chosen_and_an_artifact_is_previewed_and_downloaded(page, start, model):
    writer = {"name": "writer", "kind": "model", "system_prompt": "I am writer.", "write_files": True}
    await sign_in(page, (await start(agents=[writer], on_model={"vision": True})).url)
    question, picker = page.get_by_label("Question", exact=True), page.locator("[type=file]")
    await question.evaluate(HAND_OVER, ["drop", "销售.txt", "MjEwIGxvYXZlcw=="])
    await expect(page.locator(".chips button")).to_have_count(1)
    await question.evaluate(HAND_OVER, ["paste", "image.png", PNG])
    await picker.set_input_files({"name": "wrong.txt", "mimeType": "text/plain", "buffer": b"Not this"})
    await press(page, "Remove wrong.txt")
    await picker.set_input_files({"name": "broken.pdf", "mimeType": "application/pdf", "buffer": b"%PDF-1.4 cut"})
    await expect(page.get_by_role("alert")).to_contain_text("broken.pdf is not attached.")
    await page.reload()

    table = 'day,note\r\nSunday,"busy, and ""warm"""\r\n'
    model.script(dispatches(writer="Sum up"), says("Done"))
    model.script(writer=[uses(write_file={"name": "totals.csv", "content": table}), says("Written")])
    await ask(page)
    await expect(page.locator(".asked .files b")).to_have_text(["销售.txt", "image.png"])
    await press(page, "Preview image.png")
    await expect(page.locator(".preview img")).to_have_js_property("naturalWidth", 2)
    await press(page, "Preview totals.csv")
    await expect(page.locator(".preview td")).to_have_text(["Sunday", 'busy, and "warm"'])
    async with page.expect_download() as coming:
        await press(page, "Download totals.csv")
    saved = await coming.value
    assert (saved.suggested_filename, (await saved.path()).read_bytes()) == ("totals.csv", table.encode())
    assert "210 loaves" in json.dumps(model.calls[0].body)


async def test_a_typed_answer_is_shown_as_its_fields(page, gateway, model):
    await sign_in(page, gateway.url)
    await page.get_by_text("Typed answer").click()
    await page.get_by_label("JSON Schema").fill('{"type": ')
    await ask(page)
    await expect(page.get_by_role("alert")).to_contain_text("not a JSON object")
    await page.get_by_label("JSON Schema").fill('{"type": "object", "required": ["days"]}')
    model.script(says('{"order": 9007199254740993, "days": ["Saturday", "Sunday"]}'))
    await press(page, "Ask")
    await expect(page.locator(".typed dt")).to_have_text(["order", "days"])
    await expect(page.locator(".typed :is(code, li)")).to_have_text(["9007199254740993", "Saturday", "Sunday"])


async def test_a_question_whose_answer_was_lost_starts_no_second_run_after_a_reload(page, gateway, model):
    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await sign_in(page, gateway.url)
    await page.route("**/multi-agent/runs", lose_the_answer, times=1)
    model.script(says("Because."))
    await ask(page)
    await expect(page.get_by_role("alert")).to_contain_text("does not answer")
    await page.reload()
    await press(page, "Ask")
    await expect(page.locator(".answer")).to_contain_text("Because.")
    assert len(model.calls) == 1
