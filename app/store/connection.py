"""`Connection`, which a query function is given on either database, and the compiler behind it.

Each SQLAlchemy statement is compiled to SQL once, so that running it costs little more than the driver's own work.
"""

from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple, Protocol, cast
from weakref import WeakKeyDictionary

import orjson
from sqlalchemy import URL, ClauseElement, Dialect, Insert, PoolProxiedConnection
from sqlalchemy.sql.compiler import SQLCompiler

from app.store.engines import as_json

Parameters = Mapping[str, Any]
_Convert = Callable[[Any], Any]

_FORMS_KEPT = 64
"""How many compiled forms one statement keeps. It has a form for each set of columns and each length of a list."""


Keys = Collection[str]
"""The lock keys of a write: what it depends on or changes, such as the ids of a run and of its threads."""

DELETIONS = "deletions"
"""The lock key of every write that deletes runs or threads. Two at once could each leave a file to the other."""

_NONE: Parameters = {}


def hash_of(text: str) -> int:
    """Return a hash that fits a BIGINT. Threads' labels store it, so it must never change."""
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)


class Row(Protocol):
    """A named tuple."""

    def __getattr__(self, name: str) -> Any: ...

    def __getitem__(self, index: Any) -> Any: ...

    def __iter__(self) -> Any: ...

    def __lt__(self, other: Any) -> bool: ...


class _Slot(NamedTuple):
    """Where one of the SQL's values comes from: a parameter or an item of one, or else the statement itself."""

    name: str | None
    item: int | None
    constant: Any
    convert: _Convert | None


class Compiled:
    """A statement's SQL, valid for any parameters with the same names and list lengths as `parameters`."""

    def __init__(self, statement: ClauseElement, parameters: Parameters, dialect: Dialect) -> None:
        compiler = cast(SQLCompiler, statement.compile(dialect=dialect, column_keys=list(parameters)))
        expanded = compiler.construct_expanded_state(dict(parameters))
        lists = expanded.parameter_expansion
        items = {key: (name, item) for name, keys in lists.items() for item, key in enumerate(keys)}
        self.sql = expanded.statement
        self._slots: list[_Slot] = []
        for key in expanded.positiontup or ():
            name, item = items.get(key, (key, None))
            convert = compiler.binds[name].type.dialect_impl(dialect).bind_processor(dialect)
            is_given = name in parameters
            self._slots.append(_Slot(name if is_given else None, item, is_given or expanded.parameters[key], convert))

        columns = getattr(statement, "exported_columns", None) or {}
        self._row_type = _row_type(tuple(columns.keys()) or ("value",))
        # PostgreSQL's driver gives each value its type. SQLite's has none for JSON, or for true and false.
        types = [column.type.dialect_impl(dialect) for column in columns] if dialect.name == "sqlite" else []
        readers = ((place, each.result_processor(dialect, None)) for place, each in enumerate(types))
        self._readers = [(place, read) for place, read in readers if read]

    def values(self, parameters: Parameters) -> list[Any]:
        values = []
        for name, item, value, convert in self._slots:
            if name:
                value = parameters[name] if item is None else parameters[name][item]
            values.append(convert(value) if convert else value)
        return values

    def rows(self, fetched: Sequence[Sequence[Any]]) -> list[Row]:
        if self._readers:
            fetched = [list(row) for row in fetched]
            for row in fetched:
                for place, read in self._readers:
                    row[place] = read(row[place])
        return [tuple.__new__(self._row_type, row) for row in fetched]


class Compiler:
    """Caches a statement's SQL for as long as the statement lives, so statements that run often are built once."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._forms: WeakKeyDictionary[ClauseElement, dict[object, Compiled]] = WeakKeyDictionary()

    @staticmethod
    @cache
    def of(driver: str) -> "Compiler":
        """Return the compiler that all connections of this driver share."""
        paramstyle = "qmark" if driver == "sqlite" else "numeric_dollar"
        options = {"paramstyle": paramstyle, "json_serializer": as_json, "json_deserializer": orjson.loads}
        return Compiler(URL.create(driver).get_dialect()(**options))

    def compile(self, statement: ClauseElement, parameters: Parameters) -> Compiled:
        forms = self._forms.setdefault(statement, {})
        form = (*parameters, *[len(value) for value in parameters.values() if type(value) is list])
        if not (compiled := forms.get(form)):
            if len(forms) >= _FORMS_KEPT:
                forms.clear()
            compiled = forms[form] = Compiled(statement, parameters, self._dialect)
        return compiled


@lru_cache(maxsize=256)
def _row_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Row", names, rename=True)


class Connection(ABC):
    """A database connection for use by one thread. A driver's error may be raised at once or by a later call."""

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
        """Run a statement as `execute` does, but wait and return the number of changed rows."""
        return self._changed(*self._bound(statement, parameters))

    @abstractmethod
    def add(self, statement: Insert, row: Parameters) -> int:
        """Insert a row, and return its `seq`. That is unique, and says nothing of the order of rows."""

    def close(self) -> None:
        """Close the connection, discarding whatever has not been committed."""
        self._opened.invalidate()

    @abstractmethod
    def fetch(self, sql: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        """Run SQL in this database's own dialect, and return its rows."""

    @abstractmethod
    def begin_read(self, *, hurry: bool) -> None:
        """Begin a transaction that reads from one snapshot. With `hurry` it waits only briefly for a lock."""

    @abstractmethod
    def begin_write(self, *, hurry: bool) -> None:
        """Begin a write transaction. Other processes may write concurrently until `lock` is called."""

    @abstractmethod
    def lock(self, keys: Keys | None) -> None:
        """Block every other write that shares one of these keys until this one ends. None blocks all writes."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def rollback(self) -> bool:
        """Roll back the transaction, and return whether the connection can be used again."""

    @property
    def is_lost(self) -> bool:
        """Whether the server has disappeared or closed the connection."""
        return False

    @property
    def may_have_committed(self) -> bool:
        """Whether a write's commit had been sent before the connection was lost."""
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
