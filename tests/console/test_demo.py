"""The demo's tours, and axe's verdict on each view that they lead through."""

import pytest
from playwright.async_api import expect

from tests.support.browser import press, status_of, visit
from tests.support.client import LEADER
from tests.support.docs import lacking
from tests.support.processes import ROOT

AXE = ROOT / "tests/sdks/node_modules/axe-core/axe.min.js"
SERIOUS = """async () => (await axe.run()).violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .flatMap(({id, nodes}) => nodes.map(({html}) => `${id}: ${html.slice(0, 120)}`))"""


async def test_one_click_runs_a_job_and_its_login_can_stay(page, spawn):
    await page.goto((await spawn("--demo")).url)
    await page.get_by_label("Stay signed in").check()
    await press(page, "Run the demo")
    await expect(page.locator(".answer")).to_contain_text("The team has reported: 3 results")
    await expect(page.locator(".lane h2")).to_have_text([LEADER, "researcher", "analyst", "writer"])
    other = await page.context.new_page()
    await other.goto(page.url)
    await expect(other.locator(".answer")).to_contain_text("[scripted demo]")


async def test_every_strategy_has_a_tour_that_ends_well(page, spawn):
    await page.goto((await spawn("--demo")).url)
    for strategy, verdict in {
        "Supervisor": "researcher supervised",
        "Debate": "researcher judged the debate",
        "Consensus": "3 of 3 valid votes",
        "Broadcast": "the answers of all",
        "Sequential": "writer took the last step",
        "Relay": "writer wrote the last draft",
    }.items():
        await press(page, strategy)
        await expect(page.locator(".verdict")).to_contain_text(verdict)
        await expect(page.locator(".answer")).to_contain_text("[scripted demo]")
        await expect(status_of(page)).to_have_text("Done")
        await expect(page.locator(".graph li")).to_have_count(2 if strategy == "Supervisor" else 0)
        await visit(page, "New")


@pytest.mark.parametrize("theme", ["light", "dark"])
async def test_a_file_a_question_and_an_approval_on_pages_where_axe_finds_no_serious_fault(page, spawn, theme):
    if not AXE.exists():
        lacking("needs axe: npm ci --prefix tests/sdks")

    async def examine(shown):
        await expect(page.locator(shown).first).to_be_visible()
        assert await page.evaluate(SERIOUS) == [], shown

    await page.emulate_media(color_scheme=theme)
    await page.goto((await spawn("--demo")).url)
    await page.evaluate(AXE.read_text(encoding="utf-8"))
    await examine(".demo")
    await press(page, "With a file, a question and an approval")
    await examine('[data-kind="question"]')
    await press(page, "Short")
    await examine('[data-kind="tool"]')
    await visit(page, "Inbox")
    await examine(".view-inbox .pending")
    await page.go_back()
    await press(page, "Approve")
    for name in ("report.md", "sales.csv"):
        await press(page, f"Preview {name}")
    await examine(".preview table")
    await expect(page.locator(".tool", has_text="read_file")).to_contain_text("Sunday,210")
    await expect(page.locator(".tool", has_text="demo-mail")).to_contain_text("Nothing was sent.")
    await expect(status_of(page)).to_have_text("Done")
    await page.get_by_role("link", name="Thread").first.click()
    await examine(".messages")
    for link, shown in (("Conversations", ".list"), ("Spending", ".chart"), ("Agents", ".list")):
        await visit(page, link)
        await examine(shown)
    await page.get_by_role("link", name="demo-clerk").click()
    await examine(".choices")
    await visit(page, "New")
    await press(page, "Ask")
    await examine(".fault")
    await press(page, "Consensus")
    await examine(".tally")
    await visit(page, "New")
    await page.get_by_label("Question", exact=True).fill("Why?")
    await page.get_by_label("Strategy").select_option("supervisor")
    await page.get_by_label("Show me each plan").check()
    await press(page, "Ask")
    await examine('[data-kind="plan"]')
    await press(page, "Cancel the run")
    await examine(".retry")
