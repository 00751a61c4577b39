"""A small real model leads real jobs, and plays each strategy. Opt-in, as it is slow."""

import json
import os

import pytest
import yaml

from muster.strategies import STRATEGIES
from tests.support.processes import ROOT, run_muster

URL = os.environ.get("MUSTER_TEST_MODEL_URL")
MODEL = os.environ.get("MUSTER_TEST_MODEL", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
QUESTIONS = [
    "Why is the sky blue?",
    "Should a small bakery open on Sundays?",
    "Write a two-sentence announcement for a new public library.",
    "Compare trains and planes for a 500 km trip.",
    "What are the main risks of keeping passwords in a spreadsheet?",
]

needs_a_model = pytest.mark.skipif(not URL, reason="needs a real model: run `make test-real-model`")


@needs_a_model
async def test_a_real_model_delegates_and_answers(home):
    config = yaml.safe_load((ROOT / "config.yaml").read_text(encoding="utf-8"))
    local = {"name": MODEL, "base_url": URL, "tool_calls": False, "temperature": 0, "max_tokens": 200}
    config["models"] = [local | {"context_tokens": 8192, "timeout": 600}]
    for specialist in config["agents"]:
        specialist["max_tokens"] = 48
    (home / "config.yaml").write_text(yaml.safe_dump(config))

    led = []
    for question in QUESTIONS:
        done = await run_muster("ask", question, "--json", "--max-rounds", "3", cwd=home, timeout=1800)
        job = json.loads(done.stdout)
        print(done.stdout, flush=True)
        delivered = [turn for turn in job["turns"] if turn["agent"] != "main-agent" and not turn["error"]]
        if done.code == 0 and delivered and job["final"].strip() and "dispatches" not in job["final"]:
            led.append(question)
    print(f"{len(led)} of {len(QUESTIONS)} jobs were delegated and answered.")
    assert len(led) >= 4


@needs_a_model
@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_a_strategy_runs_on_a_real_model(home, strategy):
    local = {"name": MODEL, "base_url": URL, "temperature": 0, "max_tokens": 40, "timeout": 900}
    planner = {"name": "supervisor", "kind": "model", "max_tokens": 200 if strategy == "supervisor" else 40}
    # One agent that streams, and one that asks for its reply in one piece.
    writer = local | {"name": "writer", "kind": "openai", "model": MODEL, "api_key": "none"}
    (home / "config.yaml").write_text(yaml.safe_dump({"models": [local], "agents": [planner, writer]}))
    done = await run_muster(
        "run", "--prompt", QUESTIONS[0], "--strategy", strategy, "--rounds", "1", "--json", timeout=1800
    )
    print(done.stdout, flush=True)
    result = json.loads(done.stdout)
    assert (done.code, result["meta"]["status"], set(result["meta"]["usage"]["agents"])) == (
        0,
        "ok",
        {"supervisor", "writer"},
    )
    assert result["final"].strip()
