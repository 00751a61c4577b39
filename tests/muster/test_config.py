import os

import orjson
import pytest

from muster import ContextPolicy, build_coordinator, load_config
from muster.agents.skills import Skill, read_skills
from muster.models.config import ModelConfig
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


def test_what_looks_like_a_number_or_a_date_is_as_written_where_text_is_wanted(home):
    texts = ["012345", "12:30", "1_000", "3.10", "0x1F", "+49", "2026-01-31"]
    (home / "a.yaml").write_text(
        "coordinator: {timeout_seconds: 1.50, rounds: 010, budget: {max_tokens: 1_000}}\n"
        f"agents: [{', '.join(f'{{name: {text}}}' for text in texts)}]\n"
        "models: [{name: m, provider: glm, extra_body: {top_p: 0.90, budget: 1_000}}]"
    )
    built = build_coordinator(path="a.yaml")
    assert (built.agent_names, built.timeout, built.default_rounds) == (texts, 1.5, 10)
    assert built.default_budget == {"max_tokens": 1000}
    assert orjson.dumps(ModelConfig(**load_config("a.yaml")["models"][0]).extra_body) == b'{"top_p":0.9,"budget":1000}'


def test_a_skills_name_and_description_are_as_written(home):
    (home / "SKILL.md").write_text("\ufeff---\nname: 1.10\ndescription: no\n---\nA\nB\n", "utf-8", newline="\r\n")
    assert read_skills(home) == {"1.10": Skill("1.10", "no", "A\nB", home)}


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
        ("a.json", '{"agents": [], "agents": []}', "twice"),
        ("a.json", '{\n"agents": [],}', "line 2.*no comma after"),
        pytest.param("a.json", "[" * 5000 + "]" * 5000, "nested too deeply", id="deep JSON"),
        pytest.param("a.yaml", "- " * 5000, "nested too deeply", id="deep YAML"),
        ("a.yaml", "agents: &a [*a]", "alias holds itself"),
        ("a.yaml", "agents: [{name: no}]", r"agents\[0\].name.*Put it in quotes"),
        ("a.yaml", "agents: [{name: a, kind: openai, temperature: .inf}]", "finite"),
        ("a.yaml", "tool_servers: [{name: a, url: 'http://a.test', headers: {key: a“b}}]", "one line of ASCII"),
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
