"""Makes a process start faster, by skipping needless imports and garbage collections."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType

_UNUSED_BY_HELP = {"rich.markdown": "Markdown", "rich.traceback": "Traceback"}


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector during imports, then freeze what they made, as it lives as long as the process."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_help_renderer() -> None:
    """Import typer's help renderer without the Markdown parser and syntax highlighter, which are slow to import.

    Our help has no Markdown, and our errors no rich traceback. Typer can then show neither, so only a process that
    is about to print help and exit may call this.
    """
    stand_ins = {module: ModuleType(module) for module in _UNUSED_BY_HELP if module not in sys.modules}
    for module, stand_in in stand_ins.items():
        setattr(stand_in, _UNUSED_BY_HELP[module], type(_UNUSED_BY_HELP[module], (), {}))
    sys.modules.update(stand_ins)
    try:
        # A later typer may need more than the stand-ins have. It then imports the real modules.
        with suppress(ImportError):
            import_module("typer.rich_utils")
    finally:
        for module in stand_ins:
            del sys.modules[module]
