"""The spans that an OTLP receiver on loopback gets from a real server process."""

import os
import signal

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.conftest import KEY
from tests.support.client import LEADER, RUNS, Run
from tests.support.processes import run_muster
from tests.support.proxy import proxy_to
from tests.support.scripted_model import dispatches, refuses, says
from tests.support.tools import uses, with_tools

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
FROM_CALLER = {"traceparent": f"00-{TRACE}-{PARENT}-01", "baggage": "private=1"}


@pytest.fixture
async def received(stack):
    """The requests that the receiver has had. A server that is started from here on sends to it."""
    batches = []

    async def receive(request):
        batches.append(ExportTraceServiceRequest.FromString(await request.read()))
        return web.Response(content_type="application/x-protobuf")

    (app := web.Application()).router.add_post("/v1/traces", receive)
    await (runner := web.AppRunner(app)).setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{runner.addresses[0][1]}"
    return batches


def spans_in(batches):
    scopes = (scope for batch in batches for resource in batch.resource_spans for scope in resource.scope_spans)
    return [span for scope in scopes if scope.scope.name == "muster" for span in scope.spans]


def tree(spans, parent=PARENT, depth=0):
    children = sorted((s for s in spans if s.parent_span_id.hex() == parent), key=lambda s: s.start_time_unix_nano)
    return [
        line
        for span in children
        for line in (
            "  " * depth + span.name + " (failed)" * (span.status.code == 2),
            *tree(spans, span.span_id.hex(), depth + 1),
        )
    ]


async def test_a_run_is_one_connected_trace_through_an_approval_and_a_restart(configure, spawn, model, received):
    configure(**with_tools(clerk=["shop"]))
    model.script(dispatches(clerk="<task>"), says("<answer>"))
    model.script(clerk=[uses(shop__stock={"item": "<item>"}), refuses(401, f"Bad key {KEY}")])
    first, asked = await spawn(), {"message": "<question>", "agent_names": ["clerk"], "approve_plans": True}
    run = Run(
        first.client(),
        (await first.client().post(f"{RUNS}?key=hidden", json=asked, headers=FROM_CALLER)).json()["run_id"],
    )
    await run.until("plan.proposed")
    await first.stop(signal.SIGTERM)
    run.client = (second := await spawn()).client()
    await run.decide()
    await run.outcome()
    await second.stop(signal.SIGTERM)

    spans = [span for span in spans_in(received) if span.trace_id.hex() == TRACE]
    assert tree(spans) == [
        f"POST {RUNS}",
        "  invoke_workflow leader",
        f"    invoke_agent {LEADER}",
        "      chat deepseek-chat",
        "  invoke_workflow leader",
        "    invoke_agent clerk (failed)",
        "      chat deepseek-chat",
        "      execute_tool shop__stock",
        "      chat deepseek-chat (failed)",
        f"    invoke_agent {LEADER}",
        "      chat deepseek-chat",
    ]
    assert len(spans) == 11
    chats = [span for span in spans if span.name.startswith("chat")]
    assert {each.key: each.value.string_value or each.value.int_value for each in chats[0].attributes} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "deepseek-chat",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
    }
    assert [call.headers["traceparent"] for call in model.calls] == [f"00-{TRACE}-{s.span_id.hex()}-01" for s in chats]
    assert [
        each
        for each in ("<question>", "<task>", "<item>", "<answer>", KEY, "hidden", "token-ada")
        if each in str(received)
    ] == []


async def test_so_is_one_of_the_coordinator(configure, spawn, model, received):
    configure()
    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] += "\r"
    gateway = await spawn()
    model.script(researcher=says("Facts"), writer=says("Draft"))
    await gateway.client().post(
        "/run", json={"type": "run", "prompt": "x", "strategy": "sequential"}, headers=FROM_CALLER
    )
    await gateway.stop(signal.SIGTERM)
    turns = [
        line for name in ("researcher", "writer") for line in (f"    invoke_agent {name}", "      chat deepseek-chat")
    ]
    assert tree(spans_in(received)) == ["POST /run", "  invoke_workflow sequential", *turns]


async def test_turned_off_nothing_is_sent_and_a_traceparent_is_still_passed_on(configure, spawn, model, received):
    configure()
    os.environ["OTEL_SDK_DISABLED"] = "true"
    client = (gateway := await spawn()).client()
    team = await client.init("writer")
    model.script(writer=[says("One"), says("Two")])
    await team.turn("writer")
    client.headers.update(FROM_CALLER)
    await team.turn("writer")
    await gateway.stop(signal.SIGTERM)
    assert [call.headers.get("traceparent") for call in model.calls] == [None, FROM_CALLER["traceparent"]]
    assert (received, "baggage" in model.calls[1].headers) == ([], False)


async def test_a_remote_upstream_gets_it_too(start, model, stack):
    proxy = await stack.enter_async_context(proxy_to(model.url))
    await (
        (await start(upstream={"kind": "langgraph", "url": proxy.url})).client().get("/api/agents", headers=FROM_CALLER)
    )
    assert f"traceparent: 00-{TRACE}-".encode() in proxy.sent


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "use http/protobuf"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:4318", "a whole URL"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b,Authorization: Basic CANARY", "name=value"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "10", "max_queue_size"),
    ],
)
async def test_a_wrong_variable_stops_start_up_in_one_line(received, name, value, said):
    done = await run_muster("serve", "--port", "0", env=os.environ | {name: value})
    assert (done.code, done.stderr.count("\n"), said in done.stderr, "CANARY" in done.stderr) == (1, 1, True, False)
