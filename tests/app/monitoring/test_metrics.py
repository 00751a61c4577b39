"""The metrics of a real server process, and a real Prometheus that scrapes them."""

import asyncio
import re
import socket
from contextlib import suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.client import LEADER, Client, eventually, read
from tests.support.docs import blocks, need
from tests.support.processes import ROOT, started
from tests.support.proxy import proxy_to
from tests.support.scripted_model import dispatches, refuses, replies, says
from tests.support.teams import on_model


async def scraped(gateway):
    """Each sample's value, by its name and the values of its labels."""
    families = text_string_to_metric_families((await gateway.client("ops").get("/metrics")).text)
    return {
        (each.name.removeprefix("muster_"), *each.labels.values()): each.value for f in families for each in f.samples
    }


async def test_what_a_run_and_a_failed_call_add(configure, spawn, model):
    configure(on_model={"price": {"input": 1e6, "output": 2e6}, "retries": 1, "backoff": 0})
    gateway = await spawn()
    model.script(dispatches(researcher="Dig", writer="Draft"), says("Done"), writer=refuses(401))
    model.script(researcher=[refuses(503), says("Facts"), says("More")])
    await (await gateway.client().start("researcher", "writer")).outcome()
    await gateway.client().run(strategy="sequential", order=["researcher"])
    samples = await scraped(gateway)
    assert (
        samples.items()
        >= {
            ("turns_total", "succeeded", "leader"): 2,
            ("turns_total", "succeeded", "specialist"): 1,
            ("turns_total", "failed", "specialist"): 1,
            ("turns_total", "succeeded", "call"): 1,
            ("runs_total", "succeeded", "leader"): 1,
            ("runs_total", "succeeded", "sequential"): 1,
            ("tokens_total", "deepseek-chat", "input"): 40,
            ("tokens_total", "deepseek-chat", "output"): 20,
            ("cost_total", "deepseek-chat"): 80,
            ("provider_errors_total", "deepseek-chat"): 2,
            ("first_token_seconds_count", "specialist"): 1,
            ("queue_wait_seconds_count", "specialist"): 2,
            ("requests_total", "/api/multi-agent/runs", "202"): 1,
        }.items()
    )
    assert samples["event_loop_lag_seconds_count",] > 0


async def test_work_under_way_shows_and_so_does_a_wait(configure, spawn, model):
    configure()
    gateway, go = await spawn(), asyncio.Event()
    team = await gateway.client().init("researcher", "writer")
    model.script(says("Done"), researcher=says("Facts"), writer=says("Draft", after=go))
    busy = await team.open("writer")
    await team.turn("researcher")
    leader = asyncio.create_task(team.turn(LEADER))

    async def once_it_is_queued():
        samples = await scraped(gateway)
        return samples["work_in_flight",] > 1 and samples

    during = await eventually(once_it_is_queued)
    await asyncio.sleep(0.3)  # Longer than the first bucket.
    go.set()
    await asyncio.gather(read(busy), leader)
    after = await scraped(gateway)
    assert [(each["notices_waiting",], each["work_in_flight",]) for each in (during, after)] == [(1, 2), (0, 0)]
    assert after["queue_wait_seconds_bucket", "0.1", "leader"] == 0


async def test_no_label_takes_a_callers_value(configure, spawn, model):
    configure()
    gateway = await spawn()
    root = gateway.client("root")
    await root.register(*({**each, "model": "canary"} for each in on_model(model, "canary")))
    model.script(canary=[replies("Hi"), refuses(400)])
    for _ in range(2):
        await root.run(strategy="sequential", order=["canary"])
    for method, path in (("GET", "/canary"), ("GET", "/api/agents/canary"), ("PROPFIND", "/run")):
        await root.request(method, path)
    samples = await scraped(gateway)
    assert (samples["tokens_total", "other", "input"], samples["provider_errors_total", "other"]) == (10, 1)
    assert not re.search("canary|root|PROPFIND", str(samples))


async def test_a_remote_upstreams_errors_are_counted_by_kind(configure, spawn, model, stack):
    proxy = await stack.enter_async_context(proxy_to(model.url))
    configure(upstream={"kind": "langgraph", "url": proxy.url})
    gateway = await spawn()
    for fault in (500, 200, "down"):
        await proxy.fail(fault)
        assert (await gateway.client().get("/api/agents")).status_code == 502
    assert {key[1] for key in await scraped(gateway) if key[0] == "upstream_errors_total"} == {
        "failed",
        "garbled",
        "unreachable",
    }


async def test_every_metric_is_documented(gateway):
    names = re.findall(r"^# TYPE (muster_\w+)", (await gateway.client("ops").get("/metrics")).text, re.M)
    page = (ROOT / "docs/guides/monitoring.md").read_text(encoding="utf-8")
    assert sorted(names) == sorted(re.findall(r"^\| `(muster_\w+)`", page, re.M))


async def test_prometheus_scrapes_them_with_the_documented_job(configure, spawn, model, home):
    need("prometheus")
    configure()
    gateway = await spawn()
    model.script(says("Done"))
    await (await gateway.client().start("writer")).outcome()
    [job] = blocks("docs/guides/monitoring.md", "yml")
    job = job.replace("127.0.0.1:8000", gateway.url.removeprefix("http://")).replace("/etc/prometheus", str(home))
    (home / "prometheus.yml").write_text("global: {scrape_interval: 200ms}\n" + job)
    (home / "muster-token").write_text("token-ops\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}")

    async def succeeded():
        with suppress(httpx.TransportError):
            answer = await prometheus.get("/api/v1/query", params={"query": 'muster_runs_total{outcome="succeeded"}'})
            return answer.is_success and answer.json()["data"]["result"]

    async with started("prometheus", *flags), Client(f"http://{address}") as prometheus:
        assert [each["value"][1] for each in await eventually(succeeded)] == ["1"]
