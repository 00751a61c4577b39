import asyncio
import os
import ssl
import sys
import threading

import pytest

from muster import Agent, AgentCoordinator, MessageStore, ProviderError
from tests.support.processes import run
from tests.support.scripted_model import USAGE, replies


async def test_a_provider_agent_sends_prompt_context_and_message_unstreamed(model):
    model.script(poet=replies("A verse"))
    agent = Agent("poet", provider="OpenAI", system_prompt="I am poet.", base_url=model.url, capabilities=" b, a,")
    os.environ["OPENAI_API_KEY"] = "set-after-construction"
    assert await agent.ahandle(7, [{"role": "user", "content": "Earlier"}]) == "A verse"
    assert model.calls[0].headers["authorization"] == "Bearer set-after-construction"
    assert model.calls[0].body == {
        "model": "gpt-4o-mini",
        "messages": [
            {"role": "system", "content": "I am poet."},
            {"role": "user", "content": "Earlier"},
            {"role": "user", "content": "7"},
        ],
    }
    assert agent.describe() == {
        "name": "poet",
        "role": None,
        "provider": "openai",
        "model": "gpt-4o-mini",
        "capabilities": ["a", "b"],
        "has_handler": False,
        "total_usage": USAGE,
        "cache": False,
        "cache_hits": 0,
    }


async def test_blocking_and_async_calls_mix_in_one_program_which_exits_cleanly(model):
    model.script(*(replies(word) for word in ("one", "two", "three", "four")))
    program = f"""
import asyncio, logging, muster
# Dev mode's report of a slow callback depends on the machine's pace.
logging.getLogger("asyncio").addFilter(lambda record: not record.msg.startswith("Executing "))
agent = muster.Agent("a", provider="deepseek", api_key="k", base_url={model.url!r})
async def under_a_loop():
    print(agent.chat([{{"role": "user", "content": "?"}}]), await agent.ahandle("?"))
print(agent.handle("?"))
asyncio.run(under_a_loop())
print(asyncio.run(agent.ahandle("?")))
"""
    done = await run(sys.executable, "-X", "dev", "-c", program)
    assert (done.code, done.stdout, done.stderr) == (0, "one\ntwo three\nfour\n", "")


async def test_the_first_calls_on_a_loop_read_the_certificates_once_and_off_the_loop(model, monkeypatch):
    readers = []
    read = ssl.create_default_context

    def watched(**sources):
        readers.append(threading.current_thread())
        return read(**sources)

    async def first_calls():
        agent = Agent("a", provider="deepseek", api_key="k", base_url=model.url)
        leaving, *staying = (asyncio.create_task(agent.ahandle("?")) for _ in range(4))
        await asyncio.sleep(0)
        leaving.cancel()
        return await asyncio.gather(*staying), threading.current_thread()

    monkeypatch.setattr(ssl, "create_default_context", watched)
    model.script(*[replies("Yes")] * 3)
    answers, loop_thread = await asyncio.to_thread(asyncio.run, first_calls())
    assert answers == ["Yes"] * 3
    assert len(readers) == 1
    assert loop_thread not in readers


async def test_a_plain_handler_runs_off_the_loop_and_may_return_anything():
    assert await Agent("a", lambda _: threading.current_thread()).ahandle(1) is not threading.current_thread()
    assert await Agent("a", lambda message: {"got": message}).ahandle(1) == {"got": 1}


async def test_an_async_handler_is_awaited():
    async def double(message):
        await asyncio.sleep(0)
        return message * 2

    assert await Agent("a", double).ahandle(2) == 4


async def test_a_missing_key_names_its_variable(model):
    with pytest.raises(ProviderError, match=r"DEEPSEEK_API_KEY.*api_key"):
        await Agent("a", provider="deepseek", base_url=model.url).ahandle("Hi")


async def test_an_agent_has_exactly_one_backend():
    with pytest.raises(ValueError, match="Unknown provider"):
        Agent("a", provider="nope")
    with pytest.raises(ValueError, match="one backend"):
        Agent("a", str, provider="openai")
    with pytest.raises(RuntimeError, match="no backend"):
        await Agent("a").ahandle("Hi")
    with pytest.raises(RuntimeError, match="only a model can chat"):
        await Agent("a", str).achat([])


def test_arguments_read_back():
    given = {"role": "r", "system_prompt": "s", "model": "m", "temperature": 0, "max_tokens": 9, "api_key": "k"}
    given |= {"base_url": "http://x/", "retries": 0, "memory": MessageStore(), "timeout": 3, "cache": True}
    agent = Agent("a", provider="openai", capabilities=["x ", ""], **given)
    assert {key: getattr(agent, key) for key in given} == given
    assert agent.capabilities == frozenset({"x"})
    usual = Agent("a", provider="deepseek")
    assert (usual.model, usual.retries, usual.timeout, usual.cache, len(usual.memory)) == (
        "deepseek-chat",
        2,
        60,
        False,
        0,
    )


async def test_chat_sends_messages_as_they_are_and_a_key_given_beats_the_environments(model):
    os.environ["OPENAI_API_KEY"] = "of-the-environment"
    agent = Agent("a", provider="openai", system_prompt="I am a.", base_url=model.url, api_key="given", max_tokens=5)
    messages = [{"role": "user", "name": "ada", "content": [{"type": "text", "text": "Hi"}]}]
    model.script(a=replies("{}"))
    assert await agent.achat(messages, response_format={"type": "json_object"}) == "{}"
    assert model.calls[0].headers["authorization"] == "Bearer given"
    assert model.calls[0].body == {
        "model": "gpt-4o-mini",
        "messages": [{"role": "system", "content": "I am a."}, *messages],
        "max_tokens": 5,
        "response_format": {"type": "json_object"},
    }


async def test_an_agent_with_a_cache_counts_its_hits_and_pays_once(model):
    agent = Agent("a", provider="openai", base_url=model.url, api_key="k", cache=True)
    model.script(replies("One"), replies("Two"))
    assert [await agent.ahandle(message) for message in "aab"] == ["One", "One", "Two"]
    assert (agent.cache_hits, agent.total_usage["total_tokens"], len(agent.memory)) == (1, 30, 0)


def test_a_handler_gets_the_context_only_if_it_asks_for_it():
    context = [{"role": "user", "content": "Earlier"}]
    assert Agent("a", lambda *args, **kwargs: (args, kwargs)).handle(None, context) == ((None,), {})
    assert Agent("a", lambda message, context: context).handle("Now", context) == context


async def test_a_run_goes_through_a_subclasss_handle_and_counts_what_that_spends(model):
    class Loud(Agent):
        def handle(self, message, context=None):
            return super().handle(message, context).upper()

    coordinator = AgentCoordinator()
    coordinator.register_agent(loud := Loud("a", provider="openai", base_url=model.url, api_key="k"))
    model.script(replies("quiet"))
    result = await coordinator.arun("Hi")
    assert (result["final"], result["meta"]["usage"]["total"], loud.total_usage) == ("QUIET", USAGE, USAGE)
