"""The console in Chromium: what it loads, and its longest task. Exits with 1 where a target is missed."""

import asyncio
import gzip
import json
import sys
import tempfile
from pathlib import Path

from playwright.async_api import Page, expect

from benchmarks.contenders import check
from benchmarks.measuring import free_port, listening, spread
from tests.support.browser import chromium, sign_in
from tests.support.client import Client
from tests.support.scripted_model import Reply, ScriptedModel, chunk, dispatches, ending, says

MAX_TASK_MS = 100
MAX_KILOBYTES = 300
EVENTS = 10_000
REPEATS = 3
AGENTS = [f"agent-{number}" for number in range(12)]
PIECES = ["Some words of a long answer, in English. ", "也有一些中文的句子。", "And here its paragraph ends.\n\n"] * 300
ANSWER = "## A heading\n\nA paragraph with **bold** text.\n\n- One\n- Two\n\n| A | B |\n|---|---|\n| 1 | 2 |\n\n" * 200

# The browser reports a task from 50 ms up. The gaps between the ticks of a timer also show shorter ones, and drawing.
WATCH = """
window.longest = 0;
let last = performance.now();
setInterval(() => {
  window.longest = Math.max(window.longest, performance.now() - last);
  last = performance.now();
}, 4);
"""
IS_WHOLE = "() => document.querySelectorAll('.markdown table').length === 200 && document.querySelector('.rounds')"


def config_for(model_url: str) -> dict[str, object]:
    return {
        "models": [{"name": "scripted", "base_url": model_url, "context_tokens": 1_000_000}],
        "agents": [{"name": name, "kind": "model", "system_prompt": f"I am {name}."} for name in AGENTS],
        "auth": {"tokens": [{"name": "ada", "token": "token-ada"}]},
    }


async def longest_task(page: Page) -> float:
    """In milliseconds, up to the run's end, which must be shown whole."""
    await page.wait_for_function(IS_WHOLE, timeout=300_000, polling=500)
    await asyncio.sleep(1)
    longest = await page.evaluate("window.longest")
    texts = await page.locator(".lane").evaluate_all(
        "lanes => lanes.slice(1).map((lane) => [...lane.querySelectorAll('.text')].map((t) => t.textContent).join(''))"
    )
    check(texts == ["".join(PIECES)] * len(AGENTS), "a lane's text is wrong")
    return longest


async def measure(url: str, model: ScriptedModel, page: Page) -> bool:
    loaded = []
    page.on("response", lambda response: "/api/" not in response.url and loaded.append(response))
    await page.add_init_script(WATCH)
    await sign_in(page, url)
    bodies = [await response.body() for response in loaded]
    plain, compressed = (sum(map(len, each)) / 1000 for each in (bodies, map(gzip.compress, bodies)))
    print(f"The console loads {len(bodies)} files: {plain:.0f} kB, or {compressed:.0f} kB compressed.\n")

    live, replayed, counts = [], [], []
    paced = Reply([*(step for piece in PIECES for step in (0.1, chunk(content=piece))), *ending()])
    async with Client(url, "token-ada") as client:
        for _ in range(REPEATS):
            model.script(dispatches(**dict.fromkeys(AGENTS, "Write")), says(ANSWER), **dict.fromkeys(AGENTS, paced))
            run = await client.start(*AGENTS)
            await page.goto(f"{url}/#/run/{run.id}")
            await expect(page.locator(".lane")).to_have_count(len(AGENTS) + 1)
            await page.evaluate("window.longest = 0")
            live.append(await longest_task(page))
            await page.reload()
            replayed.append(await longest_task(page))
            await run.outcome()
            counts.append(len(run.events))
    check(min(counts) >= EVENTS, f"a run had only {min(counts)} events")
    print("| Work | Longest task, ms |\n|---|---|")
    print(f"| {len(AGENTS)} agents streaming at once | {spread(live, 0)} |")
    print(f"| Opening a run of {min(counts):,} events | {spread(replayed, 0)} |")
    return plain < MAX_KILOBYTES and max(*live, *replayed) <= MAX_TASK_MS


async def main() -> bool:
    with tempfile.TemporaryDirectory() as name:
        async with ScriptedModel().serving() as model, chromium() as browser:
            folder, port = Path(name), free_port()
            (folder / "config.json").write_text(json.dumps(config_for(model.url)))
            flags = ["--config", str(folder / "config.json"), "--data-dir", name, "--port", str(port)]
            async with listening([sys.executable, "-m", "app.adapters.cli", "serve", *flags], port, folder / "log"):
                page = await browser.new_page(locale="en-US", viewport={"width": 1440, "height": 1400})
                met = await measure(f"http://127.0.0.1:{port}", model, page)
    print(f"\nUnder {MAX_KILOBYTES} kB, and no task over {MAX_TASK_MS} ms: {'met' if met else 'MISSED'}.")
    return met


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
