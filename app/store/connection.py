"""`Connection`: what a query function is given, on either database."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ClauseElement, Insert, PoolProxiedConnection

from app.store.statements import Compiler, Parameters
from app.store.statements import Row as Row

Keys = Collection[str]
"""What a write depends on or changes, such as the ids of a run and of its threads."""

DELETIONS = "deletions"
"""The key of each write that deletes runs or threads. Two at once could each leave a file for the other to delete."""

_NONE: Parameters = {}


class Connection(ABC):
    """It belongs to one thread. Its methods raise the driver's errors, at once or else with a later call."""

    is_sqlite = False

    def __init__(self, opened: PoolProxiedConnection, compiler: Compiler) -> None:
        self.driver: Any = opened.driver_connection
        self._opened = opened
        self._compiler = compiler

    def rows(self, statement: ClauseElement, parameters: Parameters = _NONE) -> list[Row]:
        compiled = self._compiler.compile(statement, parameters)
        return compiled.rows(self.fetch(compiled.sql, compiled.values(parameters)))

    def row(self, statement: ClauseElement, parameters: Parameters = _NONE) -> Row | None:
        """Return the first row, if there is any."""
        return rows[0] if (rows := self.rows(statement, parameters)) else None

    def scalars(self, statement: ClauseElement, parameters: Parameters = _NONE) -> list[Any]:
        return [row[0] for row in self.rows(statement, parameters)]

    def scalar(self, statement: ClauseElement, parameters: Parameters = _NONE) -> Any | None:
        """Return the first value of the first row, or None."""
        return rows[0][0] if (rows := self.rows(statement, parameters)) else None

    def execute(self, statement: ClauseElement, parameters: Parameters | Sequence[Parameters] = _NONE) -> None:
        """Run a statement, or run it for each of a list of parameters. This waits for no answer from a server."""
        self._send(*self._bound(statement, parameters))

    def changed(self, statement: ClauseElement, parameters: Parameters | Sequence[Parameters] = _NONE) -> int:
        """The same, and return how many rows it has changed."""
        return self._changed(*self._bound(statement, parameters))

    @abstractmethod
    def add(self, statement: Insert, row: Parameters) -> int:
        """Insert a row, and return its `seq`. That is unique, and says nothing of the order of rows."""

    def close(self) -> None:
        """What has not been committed is lost."""
        self._opened.invalidate()

    @abstractmethod
    def fetch(self, sql: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        """Run SQL in this database's own dialect, and return its rows."""

    @abstractmethod
    def begin_read(self, *, hurry: bool) -> None:
        """Begin a transaction that sees one moment. With `hurry` it waits only briefly for a lock."""

    @abstractmethod
    def begin_write(self, *, hurry: bool) -> None:
        """Until it has called `lock`, other processes may write beside it."""

    @abstractmethod
    def lock(self, keys: Keys | None) -> None:
        """Keep out, until this write ends, every other that has one of these keys. None keeps out all."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> bool:
        """Return whether it can be used again."""

    @property
    def is_lost(self) -> bool:
        """Whether its server has gone, or has hung up."""
        return False

    @property
    def may_have_committed(self) -> bool:
        """Once it is lost: whether a write's commit had been sent."""
        return False

    @abstractmethod
    def _send(self, sql: str, each: Sequence[Sequence[Any]]) -> None: ...

    @abstractmethod
    def _changed(self, sql: str, each: Sequence[Sequence[Any]]) -> int: ...

    def _bound(
        self, statement: ClauseElement, parameters: Parameters | Sequence[Parameters]
    ) -> tuple[str, list[list[Any]]]:
        each: Sequence[Any] = parameters if isinstance(parameters, list | tuple) else [parameters]
        compiled = self._compiler.compile(statement, each[0])
        return compiled.sql, [compiled.values(one) for one in each]
