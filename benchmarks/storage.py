"""What a conversation takes on disk, and what a long thread costs a turn. Exits with 1 where the target is missed."""

import asyncio
import statistics
import sys

from benchmarks.contenders import Muster, check
from benchmarks.measuring import spread
from benchmarks.script import SPECIALISTS, asking_for, prose
from benchmarks.serving import served

TURNS, BYTES_IN, BYTES_OUT = 200, 100, 2000
MAX_RATIO = 3
THREAD_LENGTHS = (200, 2000)
MAX_CPU_RATIO = 1.5
MEASURED_TURNS = 40
REPEATS = 3


async def bytes_stored() -> int:
    async with served(Muster()) as gateway:
        threads = await gateway.team(SPECIALISTS)
        for number in range(TURNS):
            await gateway.turn(threads, f"{prose(f'task {number}', BYTES_IN)} {asking_for(BYTES_OUT)}"[-BYTES_IN:])
        for name, thread in threads.items():
            async with gateway.http.get(f"/api/threads/{thread}/state") as response:
                messages = (await response.json())["values"]["messages"]
            check(sum(len(each["content"]) >= BYTES_OUT for each in messages) == TURNS, f"{name} lacks an answer")
        gateway.process.terminate()
        check(gateway.process.wait() == 0, "the shutdown was not clean")
        return sum(file.stat().st_size for file in gateway.folder.glob("muster.db*"))


async def cpu_of_a_turn() -> list[float]:
    """In ms: on fresh threads, and for each length. The messages are by turns a task's size and an answer's."""
    async with served(Muster()) as gateway:
        await gateway.turn(await gateway.team(), asking_for(BYTES_IN))
        sides = [[await gateway.team() for _ in range(MEASURED_TURNS)]]
        for length in THREAD_LENGTHS:
            threads = await gateway.team()
            kinds = [("human", BYTES_IN), ("ai", BYTES_OUT)] * (length // 2)
            messages = [{"type": kind, "content": prose(str(at), size)} for at, (kind, size) in enumerate(kinds)]
            path = f"/api/threads/{threads[SPECIALISTS[0]]}/state"
            async with gateway.http.post(path, json={"values": {"messages": messages}}) as response:
                check(len((await response.json())["values"]["messages"]) > length, "a thread is too short")
            await gateway.turn(threads, asking_for(BYTES_IN))
            sides.append([threads] * MEASURED_TURNS)
        costs = []
        for teams in sides:
            cpu = gateway.cpu
            for threads in teams:
                await gateway.turn(threads, asking_for(BYTES_IN))
            costs.append((gateway.cpu - cpu) * 1000 / MEASURED_TURNS)
    return costs


async def main() -> bool:
    text, sizes = TURNS * (BYTES_IN + BYTES_OUT), [await bytes_stored() for _ in range(REPEATS)]
    ratios, stored = [size / text for size in sizes], spread([size / 1000 for size in sizes], 0)
    print("| Measure | Muster | The text | Ratio |\n|---|---|---|---|")
    print(f"| Stored after {TURNS} turns, kB | {stored} | {text / 1000:.0f} | {spread(ratios, 2)} |")
    print("\n| Messages on the thread | CPU a turn, ms | Over a fresh thread |\n|---|---|---|")
    fresh, *long = zip(*[await cpu_of_a_turn() for _ in range(REPEATS)], strict=True)
    for length, costs in zip((0, *THREAD_LENGTHS), (fresh, *long), strict=True):
        growth = statistics.median(costs) / statistics.median(fresh)
        print(f"| {length:,} | {spread(list(costs), 1)} | {growth:.2f} |")
    met = max(ratios) <= MAX_RATIO and growth <= MAX_CPU_RATIO
    print(f"\nAt most {MAX_RATIO} times the text, and {MAX_CPU_RATIO} times the CPU: {'met' if met else 'MISSED'}.")
    return met


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
