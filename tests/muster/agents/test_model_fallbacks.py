"""A call that one model fails goes to another, and a prompt that is too long is shortened."""

import pytest

from muster import ProviderError, build_coordinator
from muster.exceptions import ConfigError
from muster.models import client
from tests.support import clock
from tests.support.bank import BANK, ledger
from tests.support.scripted_model import HANG_UP, Reply, answers_with, calls, chunk, refuses, says
from tests.support.tools import with_tools


def two(model, **more):
    served = {"base_url": model.url, "retries": 0}
    return [{"name": "main", "fallbacks": ["spare"]} | served | more, {"name": "spare"} | served]


def asked(model):
    return [call.body["model"] for call in model.calls]


def agent_on(models):
    return build_coordinator(
        {"models": models, "agents": [{"name": "a", "kind": "model", "model": models[0]["name"]}]}
    ).agents[0]


async def test_a_fallback_takes_one_call_and_goes_first_while_the_model_is_down(start, model):
    model.script(clerk=[calls("bank__refund", {}), refuses(503), says("Done"), says("Again")])
    ada = (await start(models=two(model), **with_tools([BANK], clerk=["bank"]))).client()
    team = await ada.init("clerk")
    assert [(await team.turn("clerk")).text for _ in range(2)] == ["Done", "Again"]
    assert (asked(model), len(ledger("refund"))) == (["main", "main", "spare", "spare"], 1)
    assert {row["model"]: row["calls"] for row in (await ada.ok("GET", "/api/usage"))["usage"]} == {
        "main": 1,
        "spare": 2,
    }


async def test_the_model_is_tried_again_later_and_at_once_after_a_fault_of_the_request(model):
    model.script(refuses(400), says("One"), refuses(401), says("Two"), says("Three"))
    agent = agent_on(two(model))
    assert await agent.ahandle("Go") == "One"
    assert await agent.ahandle("Go") == "Two"
    clock.advance(client.DOWN_SECONDS)
    assert await agent.ahandle("Go") == "Three"
    assert asked(model) == ["main", "spare", "main", "spare", "main"]


async def test_where_all_fail_each_cause_is_named(model):
    model.script(refuses(503, "Busy"))
    with pytest.raises(ProviderError, match=r"'main' has no key.*'spare' answered HTTP 503: Busy"):
        await agent_on(two(model, api_key="${UNSET}")).ahandle("Go")
    with pytest.raises(ConfigError, match="'spar' in its fallbacks"):
        agent_on(two(model, fallbacks=["spar"]))


async def test_half_a_reply_is_replaced_in_a_run_and_fails_a_single_turn(start, model):
    broken = Reply([chunk(content="Half"), 0.2, HANG_UP])
    models = [*two(model), two(model)[0] | {"name": "other"}]
    ada = (await start(models=models)).client()
    model.script(broken, says("Whole"), writer=[broken, says("Next")])
    done = await (run := await ada.start("writer")).outcome()
    assert (done["final"], run.streamed(done["turns"][0]), done["turns"][0]["attempt"]) == ("Whole", "Whole", 2)
    assert "broke off" in (await run.team.turn("writer", model="other")).error["message"]
    assert (await run.team.turn("writer", model="other")).text == "Next"
    assert asked(model) == ["main", "spare", "other", "spare"]


OVERFLOWS = {
    "OpenAI": refuses(400, "Your input exceeds the limit.", "context_length_exceeded"),
    "vLLM": refuses(400, "This model's maximum context length is 4096 tokens. However, you requested 9,000 tokens."),
    "llama.cpp": refuses(400, "request (9000 tokens) exceeds the available context size (4096 tokens)"),
    "Anthropic": refuses(400, "prompt is too long: 9000 tokens > 4096 maximum"),
    "Gemini": refuses(400, "The input token count (9000) exceeds the maximum number of tokens allowed (4096)."),
    "in a stream": Reply([{"error": {"message": "The input exceeds the context window of this model."}}]),
}


@pytest.mark.parametrize("server", OVERFLOWS)
async def test_a_thread_that_outgrows_a_window_is_shortened_and_stays_so(ada, model, server):
    reply = lambda call: OVERFLOWS[server] if len(call.text) > 12_000 else says("Yes")  # noqa: E731
    model.script_by_rule(writer=reply, summary=reply)
    team = await ada.init("writer")
    history = ({"role": role, "content": f"{number} " * 1000} for number in range(6) for role in ("user", "assistant"))
    await ada.write(team.threads["writer"], *history)
    assert (await team.turn("writer", "First")).text == "Yes"
    tries = len(model.calls)
    assert (await team.turn("writer", "Second")).text == "Yes"
    refused_again = [call for call in model.calls[tries:] if len(call.text) > 12_000]
    assert (2 <= tries <= 3, refused_again, model.calls[-1].text.endswith("Second")) == (True, [], True)
    assert len(await team.contents("writer")) == 16

    refusal = await team.open("writer", "x" * 13_000)
    assert b"Shorten the message" in await refusal.aread()
    assert (await team.turn("writer", "Third")).text == "Yes"


@pytest.mark.parametrize(
    ("status", "error", "said"),
    [
        (
            400,
            {"message": "Provider returned error", "metadata": {"raw": '{"error": {"message": "Bad id"}}'}},
            "Bad id",
        ),
        (422, {"message": {"detail": [{"msg": "Not permitted", "loc": ["body", "seed"]}]}}, r"permitted \(body.seed\)"),
        (429, {"message": "No more.", "code": "credit_balance_exhausted"}, "No more. Check the account's balance"),
        (400, {"message": "Your credit balance is too low"}, "Check the account's balance"),
        (400, {"message": "To use function tools, use /v1/responses"}, "Set api: responses"),
    ],
)
async def test_a_providers_cause_comes_with_its_remedy(model, status, error, said):
    model.script(answers_with({"error": error}, status))
    with pytest.raises(ProviderError, match=said):
        await agent_on([{"name": "m", "base_url": model.url}]).ahandle("Go")


async def test_openrouters_404_for_tools_lets_a_leader_go_on_without_them(ada, model):
    model.script(refuses(404, "No endpoints found that support tool use."), says("42"))
    assert (await (await ada.start("writer")).outcome())["final"] == "42"
    assert "tools" not in model.calls[1].body
