"""Creating and editing agents in the console."""

from playwright.async_api import expect

from tests.support.browser import ask, press, sign_in, visit
from tests.support.client import LEADER
from tests.support.scripted_model import says
from tests.support.tools import SHOP, with_tools

CLERK = {"name": "clerk", "soul": "I am clerk."}


async def test_an_agent_is_created_edited_and_deleted(page, start):
    gateway = await start(**with_tools([SHOP | {"role": "user"}]))
    await sign_in(page, gateway.url)
    await page.get_by_role("link", name="New agent").click()
    await page.get_by_label("Name").first.fill("a b")
    await page.get_by_label("System prompt").fill("I am a clerk.")
    await page.get_by_label("shop.stock").check()
    await page.get_by_role("button", name="Create").click()
    await expect(page.get_by_role("alert")).to_contain_text("Use up to 64 letters")
    await page.get_by_label("Name").first.fill("店员")
    await page.get_by_role("button", name="Create").click()
    await page.get_by_role("link", name="店员").click()
    await page.get_by_label("Duties").fill("Counts.")
    await page.get_by_role("button", name="Save").click()
    await expect(page.locator(".list")).to_contain_text("Counts.")
    stored = await gateway.client().ok("GET", "/api/agents/店员")
    assert (stored["soul"], stored["tools"]) == ("I am a clerk.", ["shop.stock"])

    await page.get_by_role("link", name="店员").click()
    page.once("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name="Delete").click()
    await expect(page.get_by_text("There are no agents yet")).to_be_visible()


async def test_an_abandoned_draft_is_marked_outlives_a_reload_and_can_be_discarded(page, gateway, ada):
    await ada.ok("POST", "/api/agents", CLERK)
    await sign_in(page, f"{gateway.url}/#/agent/clerk")
    await page.get_by_label("System prompt").fill("")
    await page.get_by_role("link", name="Back").click()
    await page.get_by_role("link", name="clerk").click()
    await page.reload()
    await expect(page.get_by_text("a draft that you did not save")).to_be_visible()
    await expect(page.get_by_label("System prompt")).to_be_empty()
    await press(page, "Discard the draft")
    await expect(page.get_by_label("System prompt")).to_have_value(CLERK["soul"])
    await page.get_by_label("Duties").fill("Counts.")
    await press(page, "Save")
    await expect(page.locator(".list")).to_contain_text("Counts.")
    assert (await ada.ok("GET", "/api/agents/clerk"))["soul"] == CLERK["soul"]


async def test_a_draft_does_not_pass_to_another_agent_of_the_same_name(page, gateway, ada):
    await ada.ok("POST", "/api/agents", CLERK)
    await sign_in(page, f"{gateway.url}/#/agent/clerk")
    await page.get_by_label("System prompt").fill("Abandoned")
    await ada.ok("DELETE", "/api/agents/clerk")
    await ada.ok("POST", "/api/agents", CLERK | {"soul": "I am new."})
    await page.reload()
    await expect(page.get_by_label("System prompt")).to_have_value("I am new.")
    await expect(page.get_by_text("a draft that you did not save")).to_have_count(0)


async def test_the_leader_keeps_its_name_and_its_skill(page, gateway, ada, model):
    await sign_in(page, f"{gateway.url}/#/agent")
    await page.get_by_label("Name").fill(" Main-Agent")
    await press(page, "Create")
    await expect(page.get_by_role("alert")).to_contain_text("the name of your teams' leader")

    await ada.ok("POST", "/api/agents", {"name": LEADER})
    await visit(page, "New")
    model.script(says("Because."))
    await ask(page)
    await expect(page.locator(".answer")).to_contain_text("Because.")
    await page.goto(f"{gateway.url}/#/agent/{LEADER}")
    await expect(page.get_by_text("always keeps the skill")).to_be_visible()
    await expect(page.get_by_label("agent_orchestration")).to_have_count(0)
    await press(page, "Save")
    await expect(page.locator(".list")).to_be_visible()
    assert (await ada.ok("GET", f"/api/agents/{LEADER}"))["skills"] == ["agent_orchestration"]
