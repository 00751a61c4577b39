"""Signing in, the console's other views, and how its files and the API docs are served."""

import re

import pytest
from playwright.async_api import expect

from app.auth.logins import hash_password
from tests.support.browser import PLAIN_HOST, press, sign_in, visit
from tests.support.processes import ROOT
from tests.support.scripted_model import dispatches, refuses, says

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
    await expect(page.get_by_label("Question", exact=True)).to_be_focused()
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
    await expect(page.get_by_text("There are no conversations yet")).to_be_visible()


async def test_a_reader_is_told_what_it_cannot_do(page, gateway):
    await sign_in(page, gateway.url, "token-viewer")
    await expect(page.locator("nav a")).to_have_text(["Agents"])
    await expect(page.get_by_text("Your role can only look")).to_be_visible()
    await expect(page.get_by_role("link", name="New agent")).to_have_count(0)
    await page.get_by_role("link", name="writer").click()
    await expect(page.get_by_label("System prompt")).to_be_disabled()
    await expect(page.get_by_text("You cannot change this agent here")).to_be_visible()


async def test_a_sign_out_in_one_tab_reaches_the_other(page, gateway, model):
    await sign_in(page, gateway.url, lasting=True)
    other = await page.context.new_page()
    await other.goto(gateway.url)
    await other.get_by_label("Question", exact=True).fill("Ada's secret")
    await press(page, "Sign out")
    await expect(other.get_by_role("heading", name="Sign in")).to_be_visible()
    await sign_in(page, page.url, "token-bob", lasting=True)
    await expect(other.locator(".caller")).to_have_text("bob")
    await expect(other.get_by_label("Question", exact=True)).to_be_empty()

    # A tab gets no event for a change of its own making, as a frozen one gets none for another's.
    await other.get_by_label("Question", exact=True).fill("Bob's secret")
    await other.evaluate("localStorage.setItem(localStorage.key(0), 'token-ada')")
    await press(other, "Ask")
    await expect(other.locator(".caller")).to_have_text("ada")
    assert (model.calls, (await gateway.client().ok("GET", "/api/multi-agent/runs"))["runs"]) == ([], [])


async def test_an_error_is_in_the_readers_language_and_names_no_route_or_field(page, start, model):
    gateway = await start(limits={"rounds": 4})
    await sign_in(page, f"{gateway.url}/#/thread/gone")
    await expect(page.get_by_role("alert")).to_have_text(re.compile("^An agent's thread has been deleted[^/]*$"))
    await visit(page, "New")
    await press(page, "中文")
    await page.get_by_label("问题", exact=True).fill("为什么")
    await page.get_by_label("计划数上限").fill("5")
    await press(page, "提问")
    await expect(page.get_by_role("alert")).to_have_text("此服务器最多允许 4 轮。")
    await page.get_by_label("计划数上限").fill("")
    model.script(refuses(404, "No such model"))
    await press(page, "提问")
    await expect(page.locator(".exchange .problem").first).to_contain_text("模型 deepseek-chat 的服务商出错了")
    await expect(page.locator(".exchange .problem details").first).to_contain_text("HTTP 404: No such model.")
    await expect(page.locator("main")).not_to_contain_text("base_url")


async def test_in_chinese_and_dark_at_phone_width_on_plain_http_under_a_prefix(page, start, model):
    gateway = await start(path_prefix="/tools/muster")
    await page.set_viewport_size({"width": 360, "height": 700})
    await sign_in(page, f"{gateway.url.replace('127.0.0.1', PLAIN_HOST)}/tools/muster")
    assert not await page.evaluate("isSecureContext")
    light = await page.evaluate("getComputedStyle(document.body).backgroundColor")
    await page.get_by_label("Question", exact=True).fill("为什么" * 40)
    for name in ("Dark", "中文"):
        await page.get_by_role("button", name=name).click()
    await expect(page.get_by_label("问题", exact=True)).to_have_value("为什么" * 40)
    model.script(dispatches(writer="w" * 300), says(f"```\n{'x' * 300}\n```"), writer=says("y" * 300))
    await page.get_by_role("button", name="提问", exact=True).click()
    await expect(page.locator(".answer pre")).to_be_visible()
    await page.reload()
    assert light != await page.evaluate("getComputedStyle(document.body).backgroundColor")
    for link, shown in (
        (None, ".answer pre"),
        ("会话", ".messages"),
        ("对话", ".list"),
        ("待办", ".empty"),
        ("用量", ".chart"),
        ("智能体", ".list"),
        ("新对话", "form"),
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


def test_all_its_files_together_are_under_300_kb():
    assert sum(file.stat().st_size for file in CONSOLE.rglob("*.*")) < 300_000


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
    said = re.findall(r"^  (\w+): /", (CONSOLE / "problems.js").read_text("utf-8"), re.M)
    assert {f"said.{key}" for key in [*said, "other"]} == {key for key in blanks("en") if key.startswith("said.")}


@pytest.mark.parametrize(
    "text",
    [f"[a]: https://example.com/{'x' * 20_000}\n\n" + "[a] " * 4000, "".join(f"{'  ' * n}- a\n" for n in range(60))],
    ids=["one long address used often", "a deep list"],
)
async def test_markdown_that_would_be_huge_or_cut_short_comes_back_whole_as_text(ada, text):
    assert await ada.ok("POST", "/api/markdown", {"text": f"{text}<b>"}) == {"html": f"<pre>{text}&lt;b&gt;</pre>"}
