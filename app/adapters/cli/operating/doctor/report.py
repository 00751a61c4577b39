"""Prints findings."""

from collections.abc import AsyncIterator

from app.adapters.text import one_line
from app.upstream.protocol import Finding


async def report(findings: AsyncIterator[Finding]) -> bool:
    """One line for each, as it comes. True unless one is a failure."""
    healthy = True
    async for level, subject, text in findings:
        # A line break in a server's words could pass for a finding of ours.
        print(f"{level:<4}  {subject:<10}  {one_line(text)}", flush=True)
        healthy &= level != "FAIL"
    return healthy
