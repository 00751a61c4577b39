"""Goes through a list that a server gives a page at a time."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import TypeVar

from app.errors import UpstreamError

T = TypeVar("T")

MAX_LISTED = 100_000
"""The threads or assistants of a remote upstream that one search goes through."""
_PAGE = 100


async def paginate(server: str, page_at: Callable[[int, int], Awaitable[Sequence[T]]]) -> AsyncGenerator[T]:
    """`page_at` takes a limit and an offset."""
    earlier: Sequence[T] = ()
    for offset in range(0, MAX_LISTED, _PAGE):
        page = await page_at(_PAGE, offset)
        if page == earlier:
            raise UpstreamError(f"{server} gave the same page of a list twice. Check upstream.kind and upstream.url.")
        for item in page:
            yield item
        if len(page) < _PAGE:
            return
        earlier = page
    raise UpstreamError(f"{server} lists more than {MAX_LISTED:,} for one search. Delete what is no longer needed.")
