"""The prices and the windows of hosted models, from the copy of genai-prices that is installed. Nothing is fetched."""

import asyncio
import importlib
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from muster.usage import Usage

if TYPE_CHECKING:
    from genai_prices import types

_LISTED_AS = {"bedrock": "aws", "bedrock-mantle": "aws", "glm": "zhipuai", "google-cloud": "google", "xai": "x-ai"}
_DATA = "genai_prices.data"


@dataclass(frozen=True, slots=True)
class CatalogEntry:
    provider: "types.Provider"
    model: "types.ModelInfo"

    @property
    def window(self) -> int | None:
        return self.model.context_window

    def cost_of(self, usage: Usage) -> float:
        """In US dollars, at this hour and for a prompt of this length."""
        from genai_prices import Usage as Counted

        counted = Counted(
            input_tokens=usage.prompt_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=usage.total_tokens - usage.prompt_tokens,
        )
        return float(self.model.calc_price(counted, self.provider).total_price)


async def load_catalog() -> None:
    """Import the catalog off the event loop, so that `find` is quick."""
    if _DATA not in sys.modules:
        await asyncio.to_thread(importlib.import_module, _DATA)


@lru_cache(maxsize=256)
def find_in_catalog(model: str, provider: str | None, url: str | None) -> CatalogEntry | None:
    """Look a model up by its provider or, without one, by its server's address."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        return CatalogEntry(
            *get_snapshot().find_provider_model(model, None, _LISTED_AS.get(provider or "", provider), url)
        )
    except LookupError:
        return None
