"""Every wire format, against mocks of the vendors' rules. No hosted service is called."""

import asyncio
import inspect
import json
import os
import re
import sys

import pytest

from muster import Agent, ProviderError, build_coordinator
from muster.models.config import PROVIDERS, ModelConfig
from tests.support import clock
from tests.support.bank import BANK, ledger
from tests.support.processes import run
from tests.support.scripted_model import HANG_UP, TIME_FLIES, Reply, calls, chunk, dispatches, refuses, says
from tests.support.tools import with_tools

# One worker has them all, and only that one imports the SDKs.
pytestmark = pytest.mark.xdist_group("providers")

KEY = "canary-key-0123456789"
NATIVE = {
    "anthropic": ("anthropic", "", {"provider": "anthropic", "model": "claude-sonnet-5-6"}),
    "gemini": ("gemini", "", {"provider": "Gemini", "model": "gemini-3.8-flash"}),
    "responses": ("responses", "/v1", {"provider": "openai", "model": "gpt-6.1-terra", "api": "responses"}),
    "azure": ("azure", "", {"provider": "azure", "model": "my-deployment"}),
    "azure, dated": (
        "azure",
        "/openai/deployments/mine/chat/completions?api-version=2025-04-01-preview",
        {"provider": "azure", "model": "mine"},
    ),
    "azure, responses": ("responses", "/", {"provider": "azure", "model": "gpt-6.1-terra"}),
    "bedrock": ("bedrock", "", {"provider": "bedrock", "model": "us.anthropic.claude-sonnet-4-6", "api_key": None}),
    "groq": ("groq", "", {"provider": "groq", "model": "openai/gpt-oss-120b"}),
    "mistral": ("mistral", "", {"provider": "mistral", "model": "magistral-medium-latest"}),
    "openrouter": ("openrouter", "", {"provider": "openrouter", "model": "anthropic/claude-sonnet-4.6"}),
}
BY_ADDRESS = {f"{name}, by its address": (name, "", {}) for name in ("groq", "mistral", "openrouter", "strictchat")}
FORMATS = NATIVE | BY_ADDRESS
MAIN = ["anthropic", "gemini", "responses", "azure", "groq", "mistral", "openrouter"]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def entry(model, kind, /, **more):
    vendor, path, fields = FORMATS[kind]
    os.environ |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": KEY}
    return {"name": "m", "base_url": model.url_as(vendor) + path, "api_key": KEY, "retries": 0} | fields | more


def agent_on(model, kind, **more):
    return Agent("a", model=ModelConfig(**entry(model, kind, **more)))


def thinking(reply):
    return Reply([chunk(reasoning="Let me see."), *reply.steps])


@pytest.mark.parametrize("kind", FORMATS)
async def test_a_team_thinks_calls_a_tool_and_answers_and_then_takes_another_question(start, model, kind):
    model.script(thinking(dispatches(clerk="Refund A1")), thinking(says("It is refunded.")), says("You are welcome."))
    model.script(clerk=[thinking(calls("bank__refund", {"order": "A1"}, {"order": "A2"})), says("Both are done.")])
    served = entry(
        model, kind, headers={"X-Team": "blue-team-secret"}, price={"input": 1, "output": 1, "cached_input": 0}
    )
    ada = (await start(models=[served], **with_tools([BANK], clerk=["bank"]))).client()

    done = await (first := await ada.start("clerk")).outcome()
    assert (done["final"], done["detail"], done["warnings"]) == ("It is refunded.", None, [])
    assert sorted(call["arguments"]["order"] for call in ledger("refund")) == ["A1", "A2"]
    assert model.calls_of("clerk")[1].text.count("refund is done") == 2
    assert [first.streamed(turn) for turn in done["turns"]] == ["", "Both are done.", "It is refunded."]
    assert (done["usage"]["total"]["total_tokens"], done["usage"]["estimated"]) == (60, False)
    assert done["usage"]["cost"] == pytest.approx(4 * 11e-6)
    assert {call.headers["x-team"] for call in model.calls} == {"blue-team-secret"}
    assert (await first.team.messages("clerk"))[-4]["additional_kwargs"]["reasoning_content"] == "Let me see."
    assert (await (await ada.start(continues=first.id)).outcome())["final"] == "You are welcome."


async def test_a_thread_goes_on_when_it_changes_its_provider(start, model):
    kinds = [*MAIN, "groq, by its address", "anthropic"]
    served = [entry(model, kind, name=str(number)) for number, kind in enumerate(kinds)]
    team = await (await start(models=served, **with_tools([BANK], clerk=["bank"]))).client().init("clerk")
    for number in range(len(kinds)):
        model.script(clerk=[thinking(calls("bank__lookup", {})), thinking(says("Found"))])
        assert (await team.turn("clerk", model=str(number))).text == "Found", kinds[number]


async def test_anthropic_is_asked_to_cache_and_its_reads_and_writes_have_their_list_prices(start, model):
    model.script(says("42"))
    ada = (await start(models=[entry(model, "anthropic", model="claude-sonnet-4-6")])).client()
    [turn] = (await (await ada.start("writer")).outcome())["turns"]
    assert "cache_control" in json.dumps(model.calls[0].sent)
    assert (turn["usage"]["cached_tokens"], turn["usage"]["cache_write_tokens"]) == (4, 2)
    assert turn["usage"]["cost"] == pytest.approx((4 * 3 + 4 * 0.3 + 2 * 3.75 + 5 * 15) / 1e6)
    assert (await ada.ok("GET", "/api/usage"))["total"]["cache_write_tokens"] == 2


@pytest.mark.parametrize("vision", [True, False])
@pytest.mark.parametrize("kind", NATIVE)
async def test_an_image_reaches_a_model_that_has_vision(model, kind, vision):
    model.script(says("A pixel"))
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    asked = [{"role": "user", "content": [{"type": "text", "text": "What is it?"}, image]}]
    assert await agent_on(model, kind, vision=vision).achat(asked) == "A pixel"
    assert (PIXEL[:40] in json.dumps(model.calls[0].sent), "left out" in model.calls[0].text) == (vision, not vision)


@pytest.mark.parametrize(("kind", "field"), [("anthropic", "effort"), ("gemini", "thinking"), ("responses", "effort")])
async def test_thinking_is_asked_for_in_each_vendors_words(model, kind, field):
    model.script(says("Hi"))
    await agent_on(model, kind, thinking="low").ahandle("Hello")
    assert re.search(rf'{field}\w*": "low"', json.dumps(model.calls[0].sent), re.I)


@pytest.mark.parametrize("kind", MAIN)
async def test_failures_name_their_cause_hide_secrets_and_are_tried_as_often_as_we_say(model, kind):
    agent = agent_on(model, kind, retries=1, backoff=0, max_reply_bytes=2000, headers={"x-team": "blue-team-secret"})
    model.script(refuses(503, "Busy"), says("Hi"))
    assert await agent.ahandle("Hello") == "Hi"
    for script, cause in (
        ([refuses(401, f"Wrong key {KEY} for blue-team-secret")], r"Wrong key \*\*\* for \*\*\*. Check its key"),
        ([refuses(503, "Busy")] * 2, "HTTP 503: Busy"),
        ([refuses(307, location=f"{model.url}/chat/completions")], "redirect"),
        ([Reply([chunk(content="Half"), 0.05, HANG_UP])], "reached|failed|broke off"),
        ([Reply([chunk(content="Half")])], "broke off|failed|reached"),
        ([Reply([chunk(content="x" * 500)] * 5)], "more than 2000 bytes"),
        ([Reply([b"data: " + b"x" * 3000])], "more than 2000 bytes"),
        *([([says("Bad", finish="content_filter")], "withheld")] if kind not in ("groq", "mistral") else []),
    ):
        model.script(*script)
        with pytest.raises(ProviderError, match=cause):
            await agent.ahandle("Hello")


@pytest.mark.parametrize("kind", MAIN)
async def test_a_call_ends_at_its_timeout_or_its_length_limit(model, kind):
    model.script(says("Cut", finish="length"), Reply([], before=TIME_FLIES))
    team = build_coordinator(
        {"models": [entry(model, kind, timeout=clock.LIMIT)], "agents": [{"name": "a", "kind": "model"}]}
    )
    assert "length limit" in (await team.arun("Hello"))["meta"]["warnings"][0]
    meta = (await team.arun("Hello"))["meta"]
    assert ("wrote nothing for 20 s" in meta["error"], meta["usage"]["estimated"]) == (True, True)
    await asyncio.wait_for(model.calls[1].abandoned.wait(), 10)


async def test_a_provider_and_its_key_are_all_that_a_user_writes(model):
    os.environ |= {"GEMINI_API_KEY": KEY, "AZURE_OPENAI_API_KEY": KEY}
    with pytest.raises(ProviderError, match=r"Set ANTHROPIC_API_KEY .* and start Muster again"):
        await Agent("a", provider="anthropic").ahandle("Hello")
    with pytest.raises(ProviderError, match="Set AZURE_OPENAI_ENDPOINT"):
        await Agent("a", provider="azure", model="mine").ahandle("Hello")
    os.environ["AZURE_OPENAI_ENDPOINT"] = model.url_as("azure")
    model.script(says("One"), says("Two"))
    assert await Agent("a", provider="azure", model="mine").ahandle("Hello") == "One"
    assert await Agent("a", provider="google", base_url=model.url_as("gemini")).ahandle("Hello") == "Two"
    assert model.calls[1].headers["x-goog-api-key"] == KEY


async def test_every_provider_that_the_library_has_is_ours_or_left_out_for_a_reason(model):
    from pydantic_ai.providers import infer_provider_class

    from muster.models.library.connections import Connections

    known = set(re.findall(r"case '([\w-]+)'", inspect.getsource(infer_provider_class)))
    no_chat = {"deepgram", "elevenlabs", "fishaudio", "sentence-transformers", "system-one", "typesafe", "voyageai"}
    subscriptions, retired = {"claude-agent", "openai-chatgpt", "openai-codex"}, {"github"}
    assert known - PROVIDERS.keys() == no_chat | subscriptions | retired
    os.environ |= {"AWS_DEFAULT_REGION": "us-east-1"}
    connections = Connections()
    for name in (name for name, provider in PROVIDERS.items() if provider.in_library):
        assert set(infer_provider_class(name).credential_env_vars) <= set(PROVIDERS[name].key_variables)
        config = ModelConfig(
            name="openai.gpt-oss-120b" if "mantle" in name else "a/b", provider=name, base_url=model.url
        )
        assert (await connections.model(config, KEY)).model.base_url.startswith(model.url.removesuffix("/v1"))
    await connections.aclose()


async def test_a_server_that_uses_none_of_them_imports_none_of_it(model):
    model.script(says("Hi"))
    code = f"""
import sys, app.main, muster, muster.models.config as m
muster.Agent("a", model=m.ModelConfig(name="gpt-4o", base_url="{model.url}")).handle("Hello")
print(sys.modules.keys() & {{"pydantic_ai", "genai_prices", "openai", "anthropic", "google.genai"}})"""
    assert (await run(sys.executable, "-c", code)).stdout == "set()\n"
