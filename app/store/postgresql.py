"""A connection to PostgreSQL that makes as few round trips as it can. Only a server that uses one imports this."""

import selectors
import socket
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from psycopg import errors
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult
from sqlalchemy import Insert, PoolProxiedConnection

from app.store.connection import Compiler, Connection, Keys, Parameters, hash_of
from app.store.engines import BRIEF_LOCK_MS, IDLE_IN_TRANSACTION

_MOST_PREPARED = 200
_MOST_VALUES_PREPARED = 32
"""A statement with more values is not prepared: it has a long list, and seldom recurs with the same length."""
_WRITE_LOCK = int.from_bytes(b"writes")
"""The lock that all writes share, and that a write without keys takes for itself."""
END_STALLED_WRITES = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32) + objid::bigint = {_WRITE_LOCK}
    AND datname = current_database() AND wait_event = 'ClientRead'
    AND clock_timestamp() - state_change > interval '{IDLE_IN_TRANSACTION}'
"""
"""Ends the writes of a replica that froze in the middle of a long pipeline. The server has no timeout for those."""
_RESERVE_SEQS = "SELECT nextval(pg_get_serial_sequence($1, 'seq')) FROM generate_series(1, 100) ORDER BY 1 DESC"
_FAILED = (ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_ABORTED)


class PostgresqlConnection(Connection):
    """Buffers statements until a result is needed, and then sends them together in libpq's pipeline mode.

    psycopg's own pipeline sends each at once, which takes a system call, and leaves the server without a timeout.
    """

    def __init__(self, opened: PoolProxiedConnection, compiler: Compiler) -> None:
        super().__init__(opened, compiler)
        self._libpq: PGconn = self.driver.pgconn
        self._libpq.enter_pipeline_mode()
        self._socket = self._libpq.socket
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._adapter = Transformer(self.driver)
        self._prepared: dict[str, bytes] = {}
        self._numbers = count()
        self._reserved_seqs: dict[str, list[int]] = {}
        self._unsent: list[tuple[str, Sequence[Any]]] = []
        self._is_write = self._is_hurried = self._has_answered = self._is_committing = self._owes_answer = False

    def fetch(self, sql: str, values: Sequence[Any] = ()) -> Sequence[Sequence[Any]]:
        self._send(sql, [values])
        result = self._exchange()[-1]
        self._adapter.set_pgresult(result)
        return self._adapter.load_rows(0, result.ntuples, tuple)

    def add(self, statement: Insert, row: Parameters) -> int:
        """Insert a row, and return its `seq`. Numbers are reserved in batches, to save a round trip for each row."""
        table = statement.table.name
        if not self._reserved_seqs.get(table):
            self._reserved_seqs[table] = [number for (number,) in self.fetch(_RESERVE_SEQS, [table])]
        self.execute(statement, {**row, "seq": (seq := self._reserved_seqs[table].pop())})
        return seq

    def begin_read(self, *, hurry: bool) -> None:
        self._begin("REPEATABLE READ", hurry)
        self._is_write = False
        self._hurry()

    def begin_write(self, *, hurry: bool) -> None:
        """Begin a write. Each statement sees all earlier commits, and so all that was done under the locks."""
        self._begin("READ COMMITTED", hurry)
        self._is_write = True

    def lock(self, keys: Keys | None) -> None:
        self._send(f"SELECT pg_advisory_xact_lock{'' if keys is None else '_shared'}({_WRITE_LOCK})", [()])
        if keys:
            # Every write locks its keys in the same order, so that no two writes deadlock.
            numbers = ",".join(map(str, sorted(set(map(hash_of, keys)))))
            self._send("SELECT pg_advisory_xact_lock(n) FROM unnest($1::bigint[]) n", [[f"{{{numbers}}}"]])
        self._hurry()  # Shorten the timeout only now, as waiting for another write is no sign of trouble.

    def commit(self) -> None:
        if not self._has_answered:
            self._exchange()  # A connection that was dropped while idle must not look like an unanswered commit.
        self._send("COMMIT", [()])
        if self._is_write or "COMMIT" not in self._prepared:
            self._is_committing = self._is_write
            self._exchange()
        else:  # The end of a read changes nothing, so its answer can wait.
            self._dispatch()
            self._owes_answer = True

    def rollback(self) -> bool:
        self._unsent.clear()
        if not self.is_lost and self._libpq.transaction_status != TransactionStatus.IDLE:
            self._send("ROLLBACK", [()])
            with suppress(errors.Error):
                self._exchange()
        return not self.is_lost and self._libpq.transaction_status == TransactionStatus.IDLE

    @property
    def is_lost(self) -> bool:
        return bool(self.driver.closed)

    @property
    def may_have_committed(self) -> bool:
        return self._is_committing

    def abort(self) -> None:
        """Break the connection, from any thread."""
        with suppress(OSError), socket.socket(fileno=socket.dup(self._socket)) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._selector.close()
        super().close()

    def _begin(self, isolation: str, hurry: bool) -> None:
        self._has_answered = self._is_committing = False
        self._is_hurried = hurry
        self._send(f"BEGIN ISOLATION LEVEL {isolation}", [()])

    def _hurry(self) -> None:
        if self._is_hurried:
            self._send(f"SET LOCAL lock_timeout = {BRIEF_LOCK_MS}", [()])

    def _send(self, sql: str, each: Sequence[Sequence[Any]]) -> None:
        dump = self._adapter.dump_sequence
        self._unsent += [(sql, dump(values, [PyFormat.TEXT] * len(values))) for values in each]

    def _changed(self, sql: str, each: Sequence[Sequence[Any]]) -> int:
        self._send(sql, each)
        return sum(result.command_tuples or 0 for result in self._exchange()[-len(each) :])

    def _exchange(self) -> list[PGresult]:
        """Send the buffered statements and return their results, or raise the first failure."""
        preparing = self._dispatch()
        if self._owes_answer:
            self._owes_answer = False
            self._receive()
        results = self._receive()
        for place, sql in preparing.items():
            if results[place].status in _FAILED:
                del self._prepared[sql]
        if failure := next((result for result in results if result.status in _FAILED), None):
            raise errors.error_from_result(failure)
        self._has_answered = True
        return [result for place, result in enumerate(results) if place not in preparing]

    def _dispatch(self) -> dict[int, str]:
        """Send the buffered statements. Return the SQL of those newly prepared, by the index of that step's result."""
        libpq, preparing = self._libpq, dict[int, str]()
        unsent, self._unsent = self._unsent, []
        try:
            for place, (sql, values) in enumerate(unsent):
                has_room = len(self._prepared) < _MOST_PREPARED and len(values) <= _MOST_VALUES_PREPARED
                if sql not in self._prepared and has_room:
                    self._prepared[sql] = b"muster_%d" % next(self._numbers)
                    libpq.send_prepare(self._prepared[sql], sql.encode())
                    preparing[place + len(preparing)] = sql
                if name := self._prepared.get(sql):
                    libpq.send_query_prepared(name, values)
                else:
                    libpq.send_query_params(sql.encode(), values)
            libpq.pipeline_sync()
            while libpq.flush():
                self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
                self._wait()
                self._selector.modify(self._socket, selectors.EVENT_READ)
        except errors.OperationalError:
            self.driver.close()  # Nothing else takes back a pipeline that is half built.
            raise
        return preparing

    def _receive(self) -> list[PGresult]:
        results: list[PGresult] = []
        try:
            while True:
                while self._libpq.is_busy():
                    self._wait()
                if result := self._libpq.get_result():
                    if result.status == ExecStatus.PIPELINE_SYNC:
                        return results
                    results.append(result)
                elif self.is_lost:
                    raise errors.OperationalError("The server has closed the connection.")
        except errors.OperationalError:
            self.driver.close()
            raise

    def _wait(self) -> None:
        self._selector.select()
        self._libpq.consume_input()
