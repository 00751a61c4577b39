"""The system's Chromium, driven by Playwright."""

import os
import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

CHROMIUM = os.environ.get("MUSTER_TEST_CHROMIUM")
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=20_000)


@asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        program = shutil.which(CHROMIUM or "chromium")
        browser = await playwright.chromium.launch(executable_path=program, args=[_LOOPBACK_ONLY, "--disable-quic"])
        try:
            yield browser
        finally:
            await browser.close()


async def sign_in(page, url, token="token-ada"):
    await page.goto(url)
    await page.get_by_role("textbox", name="Token").fill(token)
    await page.get_by_role("button", name="Use the token").click()
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
