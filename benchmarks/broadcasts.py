"""200 simultaneous broadcasts on Muster and on the package whose coordinator it replaces. Exits with 1 on a miss."""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import orjson

from benchmarks.contenders import check
from benchmarks.measuring import free_port, listening, peak_megabytes, spread
from benchmarks.script import BROADCASTERS, persona_of, reply_of

RUNS = 200
WARM_UP_RUNS = 3
MODEL_SECONDS = 0.2
MAX_MEGABYTES = 200
MAX_TIME_RATIO = 2 / 3
TOKEN = "benchmark"

# Its listen backlog is Python's default of 5, with which most of a burst hangs.
_ORIGINAL = (
    "import socketserver; socketserver.TCPServer.request_queue_size = 2048; "
    "from deepseek_multi_agent_plugin.adapter_server import main; main()"
)


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_ms: float
    megabytes: float


def _config(folder: Path, model_url: str) -> str:
    """One file for both, with no limit or timeout set."""
    served = {"kind": "openai", "base_url": model_url, "api_key": "none", "model": "scripted"}
    agents = [{"name": name, "system_prompt": persona_of(name)} | served for name in BROADCASTERS]
    (folder / "config.json").write_text(json.dumps({"agents": agents}))
    return str(folder / "config.json")


async def _broadcast(http: aiohttp.ClientSession, prompt: str) -> None:
    event = {"type": "run", "prompt": prompt, "strategy": "broadcast", "rounds": 1}
    async with http.post("/run", json=event) as response:
        check(response.status == 200, f"a run was answered with {response.status}")
        [record] = orjson.loads(await response.read())["rounds"]
    check(record["responses"] == {name: reply_of(name, prompt) for name in BROADCASTERS}, f"a reply is wrong: {record}")


async def measure(original_python: str | None) -> Sample:
    """On a new server: the original's with its interpreter, else ours."""
    model_port, port = free_port(), free_port()
    model = [sys.executable, "-m", "benchmarks.model_server", "--port", str(model_port)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = [
            "--config",
            _config(folder, f"http://127.0.0.1:{model_port}/v1"),
            "--port",
            str(port),
            "--token",
            TOKEN,
        ]
        ours = [sys.executable, "-m", "app.adapters.http", "--data-dir", name]
        command = [original_python, "-c", _ORIGINAL] if original_python else ours
        async with (
            listening([*model, "--first-token-seconds", str(MODEL_SECONDS)], model_port, folder / "model.log"),
            listening([*command, *flags], port, folder / "server.log") as server,
            aiohttp.ClientSession(
                f"http://127.0.0.1:{port}",
                connector=aiohttp.TCPConnector(limit=0, force_close=True),
                headers={"authorization": f"Bearer {TOKEN}"},
            ) as http,
        ):
            await asyncio.gather(*(_broadcast(http, f"Warm-up {number}") for number in range(WARM_UP_RUNS)))
            cpu, start = sum(server.cpu_times()[:2]), time.perf_counter()
            await asyncio.gather(*(_broadcast(http, f"Question {number}") for number in range(RUNS)))
            cpu, seconds = sum(server.cpu_times()[:2]) - cpu, time.perf_counter() - start
            if not original_python:
                async with http.get("/runs?limit=500") as response:
                    stored = [trace["status"] for trace in (await response.json())["runs"]]
                check(stored == ["ok"] * (WARM_UP_RUNS + RUNS), "not every trace was stored")
            return Sample(seconds, cpu * 1000 / RUNS, peak_megabytes(server))


async def compare(original_python: str, repeats: int) -> bool:
    # Turn and turn about, so that a change in the machine's pace falls on both.
    pairs = [(await measure(None), await measure(original_python)) for _ in range(repeats)]
    print("| Measure | Muster | Original | Ratio |\n|---|---|---|---|")
    ratios = {}
    for field, label, digits in (
        ("seconds", f"Wall time of {RUNS} runs, s", 2),
        ("cpu_ms", "CPU a run, ms", 1),
        ("megabytes", "Peak memory, MB", 0),
    ):
        ours, theirs = ([getattr(sample, field) for sample in side] for side in zip(*pairs, strict=True))
        ratio = ratios[field] = statistics.median(ours) / statistics.median(theirs)
        print(f"| {label} | {spread(ours, digits)} | {spread(theirs, digits)} | {ratio:.2f} |")
    met = ratios["seconds"] <= MAX_TIME_RATIO and max(ours.megabytes for ours, _ in pairs) < MAX_MEGABYTES
    print(f"\nEvery run right, in two thirds of the time, and under {MAX_MEGABYTES} MB: {'met' if met else 'MISSED'}.")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--original-python", required=True, help="the interpreter of an environment that has it")
    parser.add_argument("--repeats", type=int, default=7)
    flags = parser.parse_args()
    sys.exit(not asyncio.run(compare(str(Path(flags.original_python).absolute()), flags.repeats)))
