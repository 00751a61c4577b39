"""Spares a starting process the work that it has no use for."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType

_UNUSED_BY_HELP = {"rich.markdown": "Markdown", "rich.traceback": "Traceback"}


@contextmanager
def collector_paused() -> Iterator[None]:
    """For imports. What they make stays for good, so the garbage collector need not walk it, now or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_help_renderer() -> None:
    """Import typer's, without the Markdown parser and the syntax highlighter that take most of its time.

    Our help has no Markdown, and our errors no rich traceback. Typer can then show neither, so only a process that
    is about to print help and exit may call this.
    """
    stand_ins = {module: ModuleType(module) for module in _UNUSED_BY_HELP if module not in sys.modules}
    for module, stand_in in stand_ins.items():
        setattr(stand_in, _UNUSED_BY_HELP[module], type(_UNUSED_BY_HELP[module], (), {}))
    sys.modules.update(stand_ins)
    try:
        with suppress(ImportError):  # A later typer may want more of them. It then imports them in the usual way.
            import_module("typer.rich_utils")
    finally:
        for module in stand_ins:
            del sys.modules[module]
