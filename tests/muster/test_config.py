import os

import pytest

from muster import ContextPolicy, build_coordinator, load_config
from tests.support.scripted_model import says

FILE = """
unknown: 1
coordinator:
  timeout_seconds: "40"
  strategy: Relay
  rounds: 1
  context: {window: 3, hide_own: true}
  cache: true
  budget: {max_calls: 9}
  memory: {capacity: 5, max_chars: 500}
  unknown:
agents:
  - {name: b, message_template: "${GREETING} {name}"}
  - {name: a, kind: deepseek}
"""


def test_every_key_reaches_the_coordinator(home):
    os.environ["GREETING"] = "Hello"
    (home / "team.YML").write_text("\ufeff" + FILE, newline="\r\n", encoding="utf-8")
    built = build_coordinator(path=home / "team.YML")
    assert (built.agent_names, built.timeout, built.context_policy) == (["b", "a"], 40, ContextPolicy(3, None, True))
    assert (built.cache, [agent.cache for agent in built.agents]) == (True, [False, True])
    assert (built.default_budget, built.memory.capacity, built.memory.max_chars) == ({"max_calls": 9}, 5, 500)
    result = built.run("x")
    assert (result["strategy"], len(result["rounds"]), result["final"]) == ("relay", 1, "Hello b")
    assert built.run("x", "auto")["strategy"] == "debate"


def test_a_dict_beats_a_path_and_its_variables_stay_as_written():
    os.environ["GREETING"] = "Hello"
    built = build_coordinator({"agents": [{"name": "${GREETING}"}]}, path="missing.yaml")
    assert (built.agent_names, built.timeout, built.context_policy) == (["${GREETING}"], 15, None)
    assert build_coordinator().agents == []


@pytest.mark.parametrize(("name", "text", "loaded"), [("a.JSON", '{"a": 1}', {"a": 1}), ("a.yaml", "", {})])
def test_a_file_is_read_by_its_extension(home, name, text, loaded):
    (home / name).write_text(text)
    assert load_config(name) == loaded


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.toml", "", "must end in"),
        ("a.json", "[]", "mapping"),
        ("a.yaml", "a: !!python/name:os.system", "line 1"),
        ("a.yaml", "coordinator: {budget: {max_call: 1}}", "a.yaml: coordinator.budget.max_call"),
        ("a.yaml", "coordinator: {strategy: duel}", "Unknown strategy"),
    ],
)
def test_a_wrong_file_is_a_value_error(home, name, text, said):
    (home / name).write_text(text)
    with pytest.raises(ValueError, match=said):
        build_coordinator(path=name)


async def test_a_model_agent_streams_from_a_configured_model_and_may_write_at_length(model):
    agents = [{"name": "a", "kind": "model", "system_prompt": "I am a."}]
    models = [{"name": "keyless", "provider": "glm"}, {"name": "local", "base_url": model.url}]
    built = build_coordinator({"models": models, "agents": agents})
    model.script(a=says("Streamed"))
    assert ((await built.arun("Hi"))["final"], model.calls[0].body["stream"], built.timeout) == ("Streamed", True, 900)
