"""Starting, watching and steering a run in the console."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from tests.support.browser import ask, figure, press, sign_in, status_of, text_of
from tests.support.client import RUNS
from tests.support.proxy import proxy_to
from tests.support.scripted_model import Reply, chunk, dispatches, ending, refuses, says
from tests.support.tools import uses, with_tools

PRICED = {"price": {"input": 1000, "output": 2000}}


async def test_each_agent_streams_in_its_lane_and_the_answer_is_markdown(page, start, model):
    await sign_in(page, (await start(specialists=["researcher", "writer", "idler"], on_model=PRICED)).url)
    go = asyncio.Event()
    model.script(dispatches(researcher="Dig", writer="Draft"), says("**Because** of `air`\n\n|a|\n|-:|\n|1|"))
    model.script(researcher=says("facts, more", after=go), writer=says("你好，世界。", after=go))
    await page.get_by_role("checkbox", name="idler").uncheck()
    await ask(page)
    await expect(text_of(page, "researcher")).to_have_text("facts")
    await expect(text_of(page, "writer")).to_have_text("你好，")
    await expect(page.locator(".figures dd")).to_contain_text(["Leader", "≈ 20", "0.02"])
    go.set()
    await expect(page.locator(".answer strong")).to_have_text("Because")
    await expect(page.locator(".answer td")).to_have_attribute("align", "right")
    await expect(page.locator(".figures dd")).to_contain_text(["60", "0.08"])
    await expect(page.locator(".timeline .bar")).to_have_count(4)
    assert "idler" not in model.calls[0].text


async def test_a_named_team_a_model_and_a_budget_reach_the_server(page, start, model):
    await sign_in(
        page, (await start(teams=[{"name": "line", "agent_names": ["writer"], "strategy": "sequential"}])).url
    )
    await page.get_by_role("combobox", name="Team").select_option("line")
    await expect(page.get_by_label("Strategy")).to_have_value("sequential")
    await page.get_by_role("combobox", name="Model").select_option("second")
    await page.get_by_text("Budget", exact=True).click()
    await page.get_by_label("Calls").fill("3")
    await page.get_by_label("Question", exact=True).fill("Why?")
    model.script(writer=[says("Because."), says("Still.")])
    async with page.expect_request(f"**{RUNS}") as sent:
        await page.keyboard.press("Control+Enter")
    await expect(page.locator(".answer")).to_contain_text("Because.")
    assert ((await sent.value).post_data_json["budget"], model.calls[0].body["model"]) == ({"max_calls": 3}, "second")

    await page.get_by_label("Follow-up").fill("Sure?")
    await press(page, "Ask")
    await expect(page.locator(".answer").last).to_contain_text("Still.")
    assert "user: Why?\n\nassistant: Because." in model.calls[1].text


async def test_a_plan_is_rejected_and_the_next_is_edited(page, gateway, model):
    await sign_in(page, gateway.url)
    model.script(dispatches(researcher="Guess"), dispatches(researcher="Dig", writer="Draft"), says("Done"))
    model.script(writer=[says("One"), says("Two")])
    await ask(page, approve=True)
    await page.get_by_label("Feedback").fill("Do not guess")
    await page.keyboard.press("Control+Enter")
    await press(page, "Reject")
    tasks = page.get_by_role("textbox", name="Task")
    await expect(tasks).to_have_count(2)
    assert "Do not guess" in model.calls[-1].text

    await page.reload()
    await page.get_by_role("button", name="Remove").first.click()
    await tasks.fill("Rhyme")
    await press(page, "Add a task")
    await page.keyboard.type("Polish")
    await page.get_by_role("combobox", name="Agent").last.select_option("writer")
    await page.get_by_role("link", name="Thread").click()
    await press(page, "Back")
    await expect(tasks).to_have_count(2)
    await page.reload()
    await press(page, "Approve")
    await expect(page.locator(".answer")).to_contain_text("Done")
    assert [call.messages[-1]["content"].split()[-1] for call in model.calls_of("writer")] == ["Rhyme", "Polish"]


async def test_a_supervisors_graph_is_drawn_and_a_cycle_is_refused(page, start, model):
    await sign_in(page, (await start(specialists=["supervisor", "researcher", "writer"])).url)
    first, second = {"id": "a", "description": "Dig", "agent": "researcher"}, {"id": "b", "description": "Write"}
    plan, go = {"tasks": [first, second | {"agent": "writer", "depends_on": ["a"]}]}, asyncio.Event()
    model.script(supervisor=[says(json.dumps(plan)), says("Report")], researcher=says("facts", after=go))
    model.script(writer=refuses(500))
    await page.get_by_label("Strategy").select_option("supervisor")
    await ask(page, approve=True)
    await page.get_by_label("After").first.press("Enter")
    await page.get_by_label("After").first.fill("b")
    await press(page, "Approve")
    await expect(page.get_by_role("alert").first).to_contain_text("would wait for itself")
    await page.get_by_label("After").first.fill("")
    await press(page, "Approve")
    await expect(page.locator(".graph .pill")).to_have_text(["Running", "Not begun"])
    await expect(page.locator(".graph path")).to_have_count(1)
    go.set()
    await expect(page.locator(".graph .pill")).to_have_text(["Done", "Failed"])
    await expect(page.locator(".notice.warning")).to_contain_text("A task of writer was not done")


@pytest.mark.parametrize("mishap", ["reload", "dropped connection"])
async def test_it_resumes_midway_with_no_doubled_text(page, gateway, model, stack, mishap):
    proxy, go = await stack.enter_async_context(proxy_to(gateway.url)), asyncio.Event()
    await sign_in(page, proxy.url)
    model.script(dispatches(writer="Draft"), says("Done"))
    model.script(
        writer=Reply([chunk(content="one "), 0.2, chunk(content="two "), go, chunk(content="three"), *ending()])
    )
    await ask(page)
    await expect(text_of(page, "writer")).to_have_text("one two")
    if mishap == "reload":
        await page.reload()
        await expect(text_of(page, "writer")).to_have_text("one two")
        go.set()
    else:
        await proxy.fail("down")
        await expect(page.get_by_text("Connecting again")).to_be_visible()
        go.set()
        await proxy.fail(502)
        await asyncio.sleep(0.5)
        await proxy.fail(None)
    await expect(page.locator(".answer .markdown")).to_have_text("Done")
    await expect(text_of(page, "writer")).to_have_text("one two three")
    await expect(page.get_by_text("Connecting again")).to_be_hidden()
    assert not re.search(rb"(GET|POST) \S*token-ada", proxy.sent)


async def test_after_a_crash_the_new_attempt_replaces_the_text(page, configure, spawn, model, stack):
    configure()
    first = await spawn()
    proxy = await stack.enter_async_context(proxy_to(first.url))
    await sign_in(page, proxy.url)
    model.script(
        dispatches(writer="Draft"), says("Done"), writer=[says("lost text", after=asyncio.Event()), says("kept")]
    )
    await ask(page)
    await expect(text_of(page, "writer")).to_have_text("lost")
    await first.crash()
    proxy.aim_at((await spawn()).url)
    await expect(page.locator(".answer")).to_contain_text("Done")
    await expect(text_of(page, "writer")).to_have_text("kept")


async def test_a_cancelled_run_keeps_its_text_and_shows_no_answer(page, gateway, model):
    await sign_in(page, gateway.url)
    model.script(dispatches(writer="Draft"), writer=says("half done", after=asyncio.Event()))
    await ask(page)
    await expect(text_of(page, "writer")).to_have_text("half")
    await press(page, "Cancel the run")
    await expect(page.locator(".notice")).to_contain_text("The run was cancelled.")
    await asyncio.wait_for(model.calls_of("writer")[0].abandoned.wait(), 30)
    await expect(text_of(page, "writer")).to_have_text("half")
    await expect(page.locator(".answer")).to_have_count(0)
    await expect(figure(page, "run.tokens")).to_have_text(re.compile("≈ [1-9]"))


async def test_a_cancel_that_fails_stays_in_view_and_a_double_click_is_one_cancel(page, gateway, model, stack):
    proxy, posted = await stack.enter_async_context(proxy_to(gateway.url)), []
    await sign_in(page, proxy.url)
    model.script(says("half done", after=asyncio.Event()))
    await ask(page)
    await expect(page.locator(".lane")).to_contain_text("half")
    await proxy.fail("down")
    await press(page, "Cancel the run")
    await expect(page.get_by_text("Connecting again")).to_be_visible()
    await proxy.fail(None)
    await expect(page.get_by_text("Connecting again")).to_be_hidden()
    await expect(page.get_by_role("alert")).to_contain_text("The server does not answer")

    page.on("request", lambda request: request.method != "GET" and posted.append(request.url.rpartition("/")[2]))
    await page.get_by_role("button", name="Cancel the run").dblclick(delay=150)
    await expect(status_of(page)).to_have_text("Cancelled")
    # Wherever the page has moved meanwhile, the second click of two does nothing.
    await page.get_by_role("button", name="Run it again").dispatch_event("click", {"detail": 2})
    await expect(page.locator(".exchange")).to_have_count(1)
    assert posted == ["cancel"]


async def test_a_finished_run_never_shows_as_running_after_a_reload(page, gateway, ada, model):
    model.script(dispatches(writer="Draft"), says("Because."), writer=says("Text"))
    done = await (await ada.start("writer")).outcome()
    await page.add_init_script("""
        window.seen = new Set();
        const look = () => document.querySelectorAll(".pill, button").forEach(
            (each) => each.checkVisibility() && seen.add(each.textContent));
        new MutationObserver(look).observe(document, {childList: true, subtree: true, attributes: true});
    """)
    await sign_in(page, f"{gateway.url}/#/run/{done['run_id']}")
    await expect(text_of(page, "writer")).to_be_visible()
    assert set(await page.evaluate("[...seen]")) & {"Done", "Running", "Cancel the run"} == {"Done"}


async def test_eight_tabs_on_live_runs_all_load_and_all_see_the_end(page, gateway, ada, model):
    go, tabs = asyncio.Event(), [page, *[await page.context.new_page() for _ in range(7)]]
    model.script_by_rule(writer=says("half done", after=go))
    await sign_in(page, gateway.url, lasting=True)
    for tab in tabs:
        await tab.goto(f"{gateway.url}/#/run/{(await ada.start('writer', strategy='broadcast')).id}")
        await expect(text_of(tab, "writer")).to_have_text("half")
    go.set()
    for tab in tabs:
        await expect(tab.locator(".answer")).to_contain_text("half done")
        await expect(tab.get_by_text("Connecting again")).to_be_hidden()


async def test_tool_calls_show_in_the_lane_and_in_the_thread(page, start, model):
    await sign_in(page, (await start(**with_tools(clerk=["shop"]))).url)
    model.script(dispatches(clerk="Count"), says("Done"), clerk=[uses(shop__stock={"item": "rye"}), says("21")])
    await ask(page)
    await page.get_by_text("shop__stock").click()
    await expect(page.get_by_text("21 rye in stock")).to_be_visible()
    await expect(page.locator(".answer")).to_be_visible()
    await page.locator('[data-agent="clerk"]').get_by_role("link", name="Thread").click()
    await expect(page.locator('[data-kind="tool"]')).to_contain_text("21 rye in stock")


async def test_hostile_text_is_inert_wherever_it_shows(page, start, model):
    bait = f"{model.url}/bait"
    hostile = (
        f"<script>window.owned = 1</script><img src='{bait}' onerror='window.owned = 1'> "
        f"[a](javascript:window.owned=1) [b](JaVa&#x53;cript:1) [c](data:text/html,x) <javascript:1> ![d]({bait}) "
        f'[safe]({bait} "t\\" onclick=\\"window.owned = 1")\n\n```"><svg/onload=window.owned=1>\nx\n```'
    )
    config = with_tools(clerk=["shop"])
    config["agents"][0]["description"] = hostile
    gateway, requested = await start(**config), []
    page.on("request", lambda request: requested.append(request.url))

    async def is_inert(shown):
        await expect(page.locator(shown).first).to_contain_text("<script>window.owned = 1</script>")
        await expect(page.locator("main :is(script, img, svg, [onclick], [onerror])")).to_have_count(0)

    await sign_in(page, gateway.url)
    await is_inert(".choices")
    model.script(dispatches(clerk=hostile), says(hostile), clerk=[uses(shop__stock={"item": hostile}), says(hostile)])
    await ask(page, hostile, approve=True)
    await is_inert(".pending")
    await press(page, "Approve")
    for shown in (".answer .markdown", ".question", ".rounds", ".tool pre + pre", '[data-agent="clerk"] .text'):
        await is_inert(shown)
    await expect(page.locator(".answer a")).to_have_text(["safe"])
    for link, shown in (("Thread", ".messages"), ("Conversations", ".list"), ("Agents", ".list")):
        await page.get_by_role("link", name=link, exact=True).last.click()
        await is_inert(shown)
    assert await page.evaluate("window.owned") is None
    assert [url for url in requested if not url.startswith(gateway.url)] == []
