"""Config that was written for another product."""

import json
import os

import pytest

from app.settings import load_settings
from muster import Agent, ProviderError, build_coordinator
from tests.support.bank import BANK
from tests.support.scripted_model import calls, says
from tests.support.tools import results_in


@pytest.mark.parametrize("written", ["$MY_KEY", "${env:MY_KEY}", "os.environ/MY_KEY"])
async def test_others_keys_variables_and_server_blocks_work(home, model, caplog, written):
    bank = {"type": "stdio", "command": BANK["command"], "args": BANK["args"], "env": {"KEY": written}}
    config = {
        "models": [{"name": "m", "api_base": model.url, "api_key": written, "headers": {"x-key": f"Token {written}"}}],
        "mcpServers": {"bank": bank, "off": {"command": "missing", "disabled": True}},
        "agents": [{"name": "clerk", "kind": "model", "soul": "I am clerk. It costs $USD", "tools": ["bank"]}],
        "auth": {"tokens": [{"name": "ada", "token": "$MY_KEY"}]},
    }
    (home / "config.yaml").write_text(json.dumps(config))
    os.environ["MY_KEY"] = "the-real-key"
    settings = load_settings()
    assert ([server.name for server in settings.tool_servers], caplog.messages) == (["bank"], [])
    assert settings.auth.tokens[0].token.get_secret_value() == "$MY_KEY"

    model.script(clerk=[calls("bank__lookup", {}), says("Done")])
    await build_coordinator(path=home / "config.yaml").agents[0].ahandle("Go")
    call = model.calls[1]
    assert (call.headers["authorization"], call.headers["x-key"]) == ("Bearer the-real-key", "Token the-real-key")
    assert (results_in(call), "$USD" in call.text) == (["lookup is done"], True)


async def test_a_variables_name_is_never_sent_as_a_key(home, model):
    (home / "config.yaml").write_text(f"models: [{{name: m, base_url: '{model.url}', api_key: $UNSET_KEY}}]")
    with pytest.raises(ProviderError, match="Set UNSET_KEY"):
        load_settings().models[0].key()
    with pytest.raises(ProviderError, match="name of a variable"):
        await Agent("a", provider="openai", base_url=model.url, api_key="$UNSET_KEY").ahandle("Go")


async def test_an_agent_that_lacks_only_its_kind_says_so_at_the_start_and_in_each_run(start, caplog):
    ada = (await start(agents=[{"name": "poet", "description": "Writes verse."}])).client()
    done = await (await ada.start(strategy="broadcast")).outcome()
    assert "Add `kind: model`" in caplog.text
    assert done["warnings"] == ["poet has no kind, so it is a mock and calls no model. Add `kind: model`."]


def test_a_key_that_is_like_none_of_ours_gets_no_wrong_hint(home, caplog):
    (home / "config.yaml").write_text("models: [{name: m, provider: openai, use: 'langchain_openai:ChatOpenAI'}]")
    load_settings()
    assert caplog.messages[0].endswith(
        "models[0].use is not a known key, and is ignored. docs/reference/config.md lists the keys."
    )
