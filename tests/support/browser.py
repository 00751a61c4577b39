"""The system's Chromium, driven by Playwright."""

import os
import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

CHROMIUM = os.environ.get("MUSTER_TEST_CHROMIUM")
PLAIN_HOST = "muster.test"
"""Loopback under a name to which the browser gives none of what it keeps for HTTPS."""
_LOOPBACK_ONLY = f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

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


async def sign_in(page, url, token="token-ada", *, lasting=False):
    await page.goto(url)
    await page.get_by_label("Stay signed in").set_checked(lasting)
    await page.get_by_role("textbox", name="Token").fill(token)
    await page.get_by_role("button", name="Use the token").click()
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def press(page, name):
    return page.get_by_role("button", name=name, exact=True).click()


def visit(page, name):
    """Follow a link of the bar at the top."""
    return page.locator("nav").get_by_role("link", name=name).click()


async def ask(page, question="Why?", *, approve=False):
    await page.get_by_label("Question", exact=True).fill(question)
    await page.get_by_label("Show me each plan").set_checked(approve)
    await press(page, "Ask")


def text_of(page, agent):
    return page.locator(f'[data-agent="{agent}"] .text')


def status_of(page):
    return page.locator(".summary .pill")


def figure(page, name):
    return page.locator(f'[data-figure="{name}"]')
