"""The ids that each log line carries: of the request, the caller, the run and the turn that it comes from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

_ids = ContextVar[Mapping[str, str]]("ids", default=MappingProxyType({}))


def current() -> Mapping[str, str]:
    return _ids.get()


def add(**ids: str) -> None:
    """For the rest of this task, and for those that it starts."""
    _ids.set({**_ids.get(), **ids})


def begin(**ids: str) -> None:
    """The same, in place of any that this task has inherited."""
    _ids.set(ids)


@contextmanager
def bound(**ids: str) -> Iterator[None]:
    token = _ids.set({**_ids.get(), **ids})
    try:
        yield
    finally:
        _ids.reset(token)
