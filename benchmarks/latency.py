"""The delay that Muster adds to a first token, and how many streams it holds."""

import asyncio
import statistics
import sys
import time
from contextlib import suppress

from benchmarks.contenders import Muster, check
from benchmarks.measuring import peak_megabytes
from benchmarks.script import TOKEN_BYTES, asking_for
from benchmarks.serving import PACED, Served, at_once, client_of, served

SAMPLES = 300
SAMPLERS = 3
LOADING_JOBS = 25
STREAMS = (1, 200, 400, 600, 800, 1200, 1600)
STREAM_TOKENS = 500
STREAMS_A_CALLER = 400
HELD_WITHIN = 1.2


async def added_delays(gateway: Served) -> list[float]:
    """In ms: a turn's time to its first token, less the median of the same request sent straight to the model."""

    async def straight() -> float:
        body, start = {"stream": True, "messages": [{"role": "user", "content": asking_for(10)}]}, time.perf_counter()
        async with gateway.http.post(f"{gateway.model_url}/chat/completions", json=body) as response:
            await response.content.readany()
            seconds = time.perf_counter() - start
            await response.read()
        return seconds

    async def sample(place: int) -> list[tuple[float, float]]:
        await asyncio.sleep(place / 7)  # So that the samplers do not queue behind each other.
        pairs = []
        for _ in range(SAMPLES // SAMPLERS):
            first, _ = await gateway.turn(await gateway.team(), asking_for(10))
            pairs.append((first, await straight()))
        return pairs

    samples = await asyncio.gather(*map(sample, range(SAMPLERS)))
    through, direct = zip(*(pair for pairs in samples for pair in pairs), strict=True)
    return [(seconds - statistics.median(direct)) * 1000 for seconds in through]


async def first_token() -> None:
    print("| Delay added to the first token | Median, ms | 99th percentile, ms |\n|---|---|---|")
    async with served(Muster(), *PACED) as gateway:
        await Muster().job(gateway.http)
        rows = {"Idle": await added_delays(gateway)}
        load = await asyncio.create_subprocess_exec(sys.executable, "-m", "benchmarks.latency", gateway.url)
        try:
            await asyncio.sleep(6)
            rows[f"Beside {LOADING_JOBS} team jobs"] = await added_delays(gateway)
            check(load.returncode is None, "the load failed")
        finally:
            with suppress(ProcessLookupError):
                load.kill()
            await load.wait()
    for name, delays in rows.items():
        print(f"| {name} | {statistics.median(delays):.0f} | {statistics.quantiles(delays, n=100)[98]:.0f} |")


async def keep_loaded(url: str) -> None:
    async def one_after_another(place: int) -> None:
        await asyncio.sleep(place * 5 / LOADING_JOBS)
        for _ in range(100):
            await Muster().job(http)

    async with client_of(url) as http:
        await Muster().prepare(http)
        await asyncio.gather(*map(one_after_another, range(LOADING_JOBS)))


async def streams_held() -> None:
    print("\n| Streams at once | Slowest stream, s | Muster's core | The model's core | Peak memory, MB |")
    print("|---|---|---|---|---|")
    alone = 0.0
    async with served(Muster(), "--token-seconds", "0.02") as gateway:

        async def stream(place: int, bearer: str, threads: dict[str, str]) -> float:
            await asyncio.sleep(place * 5 / count)  # They begin over 5 s and last 10, so all overlap for 5.
            gateway.http.headers["authorization"] = bearer
            return (await gateway.turn(threads, asking_for(STREAM_TOKENS * TOKEN_BYTES)))[1]

        for count in STREAMS:
            teams = []
            for start in range(0, count, STREAMS_A_CALLER):
                gateway.http.headers["authorization"] = bearer = await gateway.log_in(f"caller-{start}")
                teams += [(bearer, team) for team in await at_once(min(count - start, STREAMS_A_CALLER), gateway.team)]
            streaming = asyncio.gather(*(stream(place, *team) for place, team in enumerate(teams)))
            await asyncio.sleep(5.5)
            processes = (gateway.process, gateway.model)
            for process in processes:
                process.cpu_percent()
            await asyncio.sleep(4)
            shares = " | ".join(f"{process.cpu_percent():.0f}%" for process in processes)
            slowest = max(await streaming)
            print(f"| {count:,} | {slowest:.1f} | {shares} | {peak_megabytes(gateway.process):.0f} |")
            alone = alone or slowest
            if slowest > HELD_WITHIN * alone:
                break


if __name__ == "__main__":
    for part in [keep_loaded(sys.argv[1])] if sys.argv[1:] else [first_token(), streams_held()]:
        asyncio.run(part)
