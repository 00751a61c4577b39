"""What a job asks of PostgreSQL, for sizing a deployment."""

import asyncio
from functools import partial

import psutil
import psycopg

from benchmarks.contenders import DurableMuster, Muster
from benchmarks.measuring import postgres, spread
from benchmarks.serving import PACED, at_once, served

JOBS = 25
REPEATS = 3

# Only a transaction that writes is given an id.
_SO_FAR = """
    select pg_backend_pid(), pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
    pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'
"""


def so_far(db: psycopg.Connection) -> tuple[float, float, float, float]:
    """Write transactions, the server's CPU in ms, and kB stored and logged."""
    [(pid, writes, stored, logged)] = db.execute(_SO_FAR)
    [server, *_] = psutil.Process(pid).parents()
    cpu = sum(sum(process.cpu_times()[:4]) for process in (server, *server.children()))
    return writes, cpu * 1000, stored / 1000, float(logged) / 1000


async def measure(kind: type[Muster]) -> list[float]:
    with postgres() as url, psycopg.connect(url, autocommit=True) as db:
        async with served(contender := kind(url), *PACED) as gateway:
            await at_once(JOBS, job := partial(contender.job, gateway.http))
            before = so_far(db)
            await at_once(JOBS, job)
            return [(end - start) / JOBS for start, end in zip(before, so_far(db), strict=True)]


async def main() -> None:
    print("| A job | Write transactions | PostgreSQL's CPU, ms | Stored, kB | Write-ahead log, kB |")
    print("|---|---|---|---|---|")
    for name, kind in (("Through the router", Muster), ("As a run", DurableMuster)):
        columns = zip(*[await measure(kind) for _ in range(REPEATS)], strict=True)
        print(f"| {name} | {' | '.join(spread(list(column), 0) for column in columns)} |")


if __name__ == "__main__":
    asyncio.run(main())
