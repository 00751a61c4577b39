"""Imports optional modules on first use."""

import asyncio
from importlib import import_module
from typing import Any

from muster.exceptions import ConfigError

_loaded: dict[str, Any] = {}


async def load(module: str, extra: str | None = None) -> Any:
    """Import a module off the event loop. Raises `ConfigError` where the `extra` that it needs is not installed."""
    if module not in _loaded:
        try:
            _loaded[module] = await asyncio.to_thread(import_module, module)
        except ModuleNotFoundError as missing:
            if not extra:
                raise
            # Muster is not on PyPI, so advice to install it by name could fetch somebody else's package.
            raise ConfigError(
                f"This needs the package {missing.name}. In a clone of Muster, run: pip install '.[{extra}]'"
            ) from None
    return _loaded[module]
