"""Signing in, the console's other views, and how its files and the API docs are served."""

import re

import pytest
from playwright.async_api import expect

from app.auth.passwords import hash_password
from tests.support.browser import sign_in
from tests.support.processes import ROOT
from tests.support.scripted_model import dispatches, says
from tests.support.tools import SHOP, with_tools

CONSOLE = ROOT / "app/adapters/http/console"


async def test_a_login_works_by_keyboard_alone_up_to_an_answer(page, start, model):
    gateway = await start(auth={"users": [{"username": "ada", "password_hash": hash_password("right")}]})
    await page.goto(gateway.url)
    await expect(page.get_by_role("heading", name="Sign in")).to_be_focused()
    for keys in ("Tab", "a", "d", "a", "Tab", "x", "Enter"):
        await page.keyboard.press(keys)
    await expect(page.get_by_role("alert")).to_contain_text("The username or the password is wrong")
    await page.keyboard.press("Backspace")
    await page.keyboard.type("right\n")
    await expect(page.get_by_label("Question")).to_be_focused()
    model.script(says("Because."))
    await page.keyboard.type("Why?")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator(".answer")).to_contain_text("Because.")

    await page.get_by_role("button", name="Sign out").press("Enter")
    await page.reload()
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0


async def test_a_token_that_has_ended_leads_to_signing_in_and_then_back(page, gateway):
    await sign_in(page, f"{gateway.url}/#/runs", " Bearer token-ada ")
    await page.evaluate("sessionStorage.setItem(sessionStorage.key(0), 'revoked')")
    await page.reload()
    await expect(page.get_by_text("Your login has ended")).to_be_visible()
    await sign_in(page, page.url)
    await expect(page.get_by_text("There are no runs here")).to_be_visible()


async def test_an_agent_is_created_edited_and_deleted(page, start):
    gateway = await start(**with_tools([SHOP | {"role": "user"}]))
    await sign_in(page, gateway.url)
    await page.get_by_role("link", name="New agent").click()
    await page.get_by_label("Name").first.fill("a b")
    await page.get_by_label("System prompt").fill("I am a clerk.")
    await page.get_by_label("shop.stock").check()
    await page.get_by_role("button", name="Create").click()
    await expect(page.get_by_role("alert")).to_contain_text("cannot name an agent")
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


async def test_a_reader_is_told_what_it_cannot_do(page, gateway):
    await sign_in(page, gateway.url, "token-viewer")
    await page.locator("main").get_by_role("link", name="Agents").click()
    await page.get_by_role("link", name="writer").click()
    await expect(page.get_by_label("System prompt")).to_be_disabled()
    await expect(page.get_by_text("You cannot change this agent here")).to_be_visible()


async def test_past_runs_come_a_page_at_a_time(page, gateway, ada, model):
    model.script_by_rule(writer=says("Done"))
    for number in range(21):
        await (await ada.start("writer", strategy="broadcast", message=f"Run {number}")).outcome()
    await sign_in(page, f"{gateway.url}/#/runs")
    await expect(page.locator(".list li")).to_have_count(20)
    await page.get_by_role("button", name="Show older runs").click()
    await page.get_by_role("link", name="Run 0").click()
    await expect(page.locator(".answer")).to_contain_text("Done")


async def test_in_chinese_and_dark_at_phone_width_under_a_prefix(page, start, model):
    gateway = await start(path_prefix="/tools/muster")
    await page.set_viewport_size({"width": 360, "height": 700})
    await sign_in(page, f"{gateway.url}/tools/muster")
    light = await page.evaluate("getComputedStyle(document.body).backgroundColor")
    await page.get_by_label("Question").fill("为什么" * 40)
    for name in ("Dark", "中文"):
        await page.get_by_role("button", name=name).click()
    await expect(page.get_by_label("问题")).to_have_value("为什么" * 40)
    model.script(dispatches(writer="w" * 300), says(f"```\n{'x' * 300}\n```"), writer=says("y" * 300))
    await page.get_by_role("button", name="提问").click()
    await expect(page.locator(".answer pre")).to_be_visible()
    await page.reload()
    assert light != await page.evaluate("getComputedStyle(document.body).backgroundColor")
    for link, shown in (
        (None, ".answer pre"),
        ("会话", ".messages"),
        ("任务", ".list"),
        ("智能体", ".list"),
        ("新任务", "form"),
    ):
        if link:
            await page.get_by_role("link", name=link, exact=True).first.click()
        await expect(page.locator(shown)).to_be_visible()
        assert await page.evaluate("[document.documentElement.lang, document.documentElement.scrollWidth]") == [
            "zh",
            360,
        ]


@pytest.mark.parametrize("prefix", ["", "/muster"])
async def test_the_api_docs_load_nothing_from_elsewhere(page, start, prefix):
    gateway, requested = await start(path_prefix=prefix), []
    page.on("request", lambda request: requested.append(request.url))
    await page.goto(f"{gateway.url}{prefix}/docs")
    await page.get_by_text("Start Run", exact=True).click()
    await expect(page.get_by_text("Why is the sky blue?").first).to_be_visible()
    assert [url for url in requested if not url.startswith((f"{gateway.url}{prefix}/", "data:"))] == []


async def test_the_console_has_a_strict_policy_and_serves_only_its_own_files(gateway):
    nobody = gateway.client(None)
    policy = (await nobody.get("/")).headers["content-security-policy"]
    assert (policy.startswith("default-src 'none'; "), "unsafe" in policy, "*" in policy) == (True, False, False)
    for path in ("/console/%2e%2e/pages.py", "/console/run", "/console/%00", "/docs/%2e%2e%2fcore.py"):
        assert (await gateway.client().get(path)).status_code == 404, path


async def test_it_can_be_turned_off(start):
    ada = (await start(console=False)).client()
    assert [(await ada.get(path)).status_code for path in ("/", "/console/main.js", "/docs")] == [404, 404, 200]


def test_both_languages_have_every_word_with_the_same_blanks():
    def blanks(language):
        lines = re.findall(r'^  "(.+?)": (.*)', (CONSOLE / f"words/{language}.js").read_text("utf-8"), re.M)
        return {key: sorted(re.findall(r"{\w+}", words)) for key, words in lines}

    used = {key for file in CONSOLE.rglob("*.js") for key in re.findall(r'\bt\("([\w.]+)"', file.read_text("utf-8"))}
    assert blanks("en") == blanks("zh")
    assert len(used) > 50
    assert used <= blanks("en").keys()


async def test_a_form_keeps_all_its_choices_across_a_look_at_another_view(page, start):
    gateway = await start(teams=[{"name": "desk", "agent_names": ["writer"], "strategy": "auto"}])
    await sign_in(page, gateway.url)
    await page.get_by_label("writer").uncheck()
    await page.get_by_label("Show me each plan").check()
    for link in ("Agents", "New run"):
        await page.get_by_role("link", name=link, exact=True).click()
    await expect(page.get_by_role("checkbox", checked=True)).to_have_count(2)
    await expect(page.get_by_label("Show me each plan")).to_be_checked()
    await page.get_by_role("combobox", name="Team").select_option("desk")
    await expect(page.get_by_label("Strategy")).to_have_value("auto")


@pytest.mark.parametrize(
    "text",
    [f"[a]: https://example.com/{'x' * 20_000}\n\n" + "[a] " * 4000, "".join(f"{'  ' * n}- a\n" for n in range(60))],
    ids=["one long address used often", "a deep list"],
)
async def test_markdown_that_would_be_huge_or_cut_short_comes_back_whole_as_text(ada, text):
    assert await ada.ok("POST", "/api/markdown", {"text": f"{text}<b>"}) == {"html": f"<pre>{text}&lt;b&gt;</pre>"}
