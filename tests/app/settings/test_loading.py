import os
from pathlib import Path

import pytest

from app.settings import load_settings
from muster.exceptions import ConfigError

SKILL = "---\nname: haiku\ndescription: Short poems.\n---\n\nFive.\nSeven.\n"


def load(text, **options):
    Path("config.yaml").write_text(text, encoding="utf-8")
    return load_settings(**options)


def test_with_no_file_the_packaged_config_serves_and_pins_no_model(home):
    (home / ".env").write_text("OPENAI_API_KEY=from-dotenv\n")
    settings = load_settings()
    assert {model.name: model.unset_variable() for model in settings.models} == {
        "deepseek-chat": "DEEPSEEK_API_KEY",
        "glm-4": "GLM_API_KEY",
        "gpt-6.1-terra": None,
        "claude-sonnet-5-6": "ANTHROPIC_API_KEY",
        "gemini-3.8-flash": "GOOGLE_API_KEY",
        "gpt-4o": None,
    }
    assert [(agent.kind, agent.model) for agent in settings.agents] == [("model", None)] * 3
    assert (settings.default_model, settings.language, settings.auth.passwordless_login) == (None, "zh", False)


@pytest.mark.parametrize("text", ["", "models:\nagents:\nauth:\n  tokens:\nlimits:\nupstream:\ndatabase_url: null\n"])
def test_a_file_without_models_gets_the_packaged_ones_and_never_their_agents(text):
    settings = load(text)
    assert (len(settings.models), settings.agents) == (6, [])


def test_the_flag_beats_the_variable_which_beats_the_working_folder(home):
    (home / "flag.json").write_text('{"limits": {"rounds": 1}}')
    (home / "variable.YML").write_text("limits: {rounds: 2}")
    assert load("limits: {rounds: 3}").limits.rounds == 3
    os.environ["MUSTER_CONFIG"] = "variable.YML"
    assert (load_settings().limits.rounds, load_settings(home / "flag.json").limits.rounds) == (2, 1)


def test_variables_override_the_file_key_by_key():
    os.environ |= {"MUSTER_LANGUAGE": "en", "MUSTER_LIMITS__ROUNDS": "7", "MUSTER_DEFAULT_MODEL": ""}
    settings = load("language: zh\nlimits: {rounds: 3, turns: '4'}")
    assert (settings.language, settings.limits.rounds, settings.limits.turns) == ("en", 7, 4)


def test_the_data_folder_and_the_demos_apart_from_it(home):
    assert load_settings().data_dir == home / "data"
    demo = load("database_url: sqlite:///real.db", data_dir=home / "flag", demo=True)
    assert (demo.data_dir, demo.database_url) == (home / "flag/demo", None)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_files_beside_a_config_are_read_as_people_save_them(home, encoding, newline):
    files = {
        "team.yaml": "auth:\n  tokens: [{name: 7, token: '${TOKEN}'}]\nlanguage: ${UNSET:-en}\n",
        ".env": "TOKEN=a: b\n",
        "skills/public/haiku/SKILL.md": SKILL,
    }
    for name, text in files.items():
        (home / "elsewhere" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / "elsewhere" / name).write_text(text, encoding=encoding, newline=newline)
    settings = load_settings(home / "elsewhere/team.yaml")
    [token] = settings.auth.tokens
    assert (token.name, token.token.get_secret_value(), settings.language) == ("7", "a: b", "en")
    assert (list(settings.skills), settings.skills["haiku"].body) == (["agent_orchestration", "haiku"], "Five.\nSeven.")


def test_an_unknown_key_and_a_doubtful_mock_get_warnings(caplog):
    load("langauge: en\nagents: [{name: a, system_prompt: 'Run ${X}.', descripton: x}]\ncoordinator: {rounds: 2}")
    assert caplog.messages == [
        "config.yaml: langauge is not a known key, and is ignored. The nearest is language.",
        "config.yaml: agents[0].descripton is not a known key, and is ignored. The nearest is description.",
        "config.yaml: agents[0] (a) has no kind, so it is a mock and calls no model. Add `kind: model`.",
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("language: fr", "language: Input should be 'zh' or 'en'"),
        ("limits: {turns: 0}", "limits.turns: Input should be greater than 0"),
        ("default_model: nope", "default_model: 'nope' is unknown. Use one of: deepseek-chat"),
        ("models: [{name: a, api_key: CANARY}]", "models[0]: Give model 'a' a provider"),
        ("models: [{name: a, provider: acme}]", "models[0].provider: Unknown provider 'acme'"),
        ("models: [{name: a, base_url: 'localhost:1/v1'}]", "models[0].base_url: URL scheme should be"),
        ("models: [{name: a, provider: glm}, {name: a, provider: glm}]", "models: 'a' is there twice"),
        ("agents: [{name: a, kind: robot}]", "agents[0].kind: Input should be"),
        ("agents: [{name: a, kind: model, model: nope}]", "agents[0].model: 'nope' is unknown"),
        ("agents: [{name: a, kind: model, skills: [nope]}]", "agents[0].skills: 'nope' is unknown"),
        ("teams: [{name: t, agent_names: [nope], strategy: leader}]", "teams[0].agent_names: 'nope' is unknown"),
        ("auth: {tokens: [{name: a, token: '${CI_TOKEN}'}]}", "auth.tokens[0].token: the variable CI_TOKEN is not set"),
        ("auth: {tokens: [{name: a, token: CANARY}, {name: b, token: CANARY}]}", "the same token"),
        ("auth: {users: [{username: a, password_hash: CANARY}]}", "muster hash-password"),
        ("models: [{name: a, base_url: 'http://a:CANARY@localhost'}]", "models[0].base_url: Leave the login out"),
        ("upstream: {kind: deerflow, url: 'http://a:CANARY@localhost'}", "upstream.url: Leave the login out"),
        ("upstream: {kind: langgraph}", "upstream.url: langgraph needs one"),
        ("upstream: {kind: deerflow, url: 'http://localhost', password: CANARY}", "upstream.username: "),
        ("upstream: {kind: deerflow, url: 'http://localhost', username: a}", "upstream.password: "),
        ("upstream: {kind: langgraph, url: 'http://localhost', api_key: '${ABSENT}'}", "ABSENT is not set"),
        ("jwt_secret: CANARY", "jwt_secret: This is too short. Its least length is 32"),
        ("database_url: mysql://a:CANARY@db/x", "database_url: use sqlite:///FILE or postgresql://"),
        ("cors_origins: [localhost]", "cors_origins[0]: An origin has a scheme"),
        ("a: 1\napi_key: CANARY: x", "line 2"),
        ("jwt_secret: *CANARY", "line 1: found undefined alias"),
        ("jwt_secret: !CANARY", "line 1"),
        ("agents: []\nagents: []", "line 2: this key is there twice"),
        ("database_url: 'sqlite:///:memory:'", "database_url: use sqlite:///FILE"),
        ("cors_origins: ['http://a.example/app']", "cors_origins[0]: An origin has a scheme and no path"),
        ("auth: {tokens: [{name: no, token: CANARY}]}", "auth.tokens[0].name: This should be text. Put it in quotes"),
        ("auth: {tokens: [{name: a, token: CANARY密}]}", "auth.tokens[0].token: This has characters that no key"),
        ("auth: {tokens: [{name: a, token: ' '}]}", "auth.tokens[0].token: This is required"),
        ("auth: {tokens: {name: a, token: CANARY}}", "auth.tokens: This should be a list"),
        ("auth: {tokens: [CANARY]}", "auth.tokens[0]: This should be keys with their values"),
        ("limits: {body_bytes: 8MB}", "limits.body_bytes: This should be a whole number"),
        ("limits: {turn_seconds: .inf}", "limits.turn_seconds: Input should be a finite number"),
        ("- a", "top level must be a mapping"),
    ],
)
def test_a_wrong_value_stops_start_up_naming_file_key_and_remedy_but_no_secret(text, said):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert str(raised.value).startswith("config.yaml: ")
    assert said in str(raised.value)
    assert "CANARY" not in str(raised.value)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("api_key:CANARY", "models[0].api_key is ignored, as it has no space after its colon. Add one."),
        ("api_key=CANARY", "models[0].api_key is ignored, as it has no colon. Write it as `api_key: value`."),
        ("api_key: half,CANARY", "models[0] has a word that is no key, and is ignored. Put a value that has a comma"),
    ],
)
def test_a_value_that_is_taken_for_a_key_is_not_quoted(caplog, written, said):
    load(f"models: [{{name: a, provider: openai, {written}}}]")
    [warning] = caplog.messages
    assert (warning.startswith(f"config.yaml: {said}"), "CANARY" in warning) == (True, False)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("language: ' EN'\nupstream: {kind: Embedded}", "language: en"),
        (
            "auth: {tokens: [{name: 7, token: 8, role: Admin}]}",
            "auth: {tokens: [{name: '7', token: '8', role: admin}]}",
        ),
        ("console: 'No'\nlimits: {turns: '4'}", "console: false\nlimits: {turns: 4}"),
        ("limits: {daily_tokens: '${UNSET:-}'}\nhistory: {file: ''}\njwt_secret: ' '\nauth: []\nagents: {}", ""),
        ("cors_origins: http://A.example/, http://b.example", "cors_origins: [http://a.example, http://b.example]"),
        ("history: {file: ~/runs.jsonl}", f"history: {{file: '{Path.home()}/runs.jsonl'}}"),
    ],
)
def test_a_value_is_read_as_people_type_it(caplog, typed, clean):
    assert (load(typed).model_dump(), caplog.messages) == (load(clean).model_dump(), [])


def test_so_is_a_variable(home, caplog):
    os.environ |= {"MUSTER_DATA_DIR": f"{home}/there\r", "MUSTER_CONSOLE": "False\r", "MUSTER_LANGUAGE": "\r"}
    os.environ |= {"MUSTER_TRUSTED_PROXIES": "10.0.0.0/8, ::1", "MUSTER_CORS_ORIGINS": '["*"]'}
    os.environ |= {"MUSTER_LIMITS_TURNS": "4", "MUSTER_SERVICE_HOST": "of Kubernetes"}
    settings = load("language: en")
    assert (settings.data_dir, settings.console, settings.language) == (home / "there", False, "en")
    assert (list(map(str, settings.trusted_proxies)), settings.cors_origins) == (["10.0.0.0/8", "::1/128"], ["*"])
    assert caplog.messages == [
        "MUSTER_LIMITS_TURNS is not a known variable, and is ignored. The nearest is MUSTER_LIMITS__TURNS."
    ]


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("MUSTER_LIMITS__TURNS", "many", "(from MUSTER_LIMITS__TURNS)"),
        ("MUSTER_CONSOLE", '"false"', "Leave out its quotes"),
        ("MUSTER_AUTH__TOKENS", '[{"token": "CANARY"}]', "auth.tokens[0].name (from MUSTER_AUTH__TOKENS)"),
        ("MUSTER_AUTH__TOKENS", "CANARY", "MUSTER_AUTH, or a variable under it, is not JSON"),
    ],
)
def test_a_wrong_variable_is_named(name, value, said):
    os.environ[name] = value
    with pytest.raises(ConfigError) as raised:
        load_settings()
    assert (said in str(raised.value), "CANARY" in str(raised.value)) == (True, False)


def test_a_dotenv_is_read_as_a_shell_would_and_its_doubtful_lines_are_named(home, caplog):
    os.environ |= {"SET": "outside", "EMPTY": ""}
    lines = ["export A=1", "\tB = ${A}${SET} # why", "C='${A} #'", "A=", "SET=inside", "EMPTY=filled", "", "D:CANARY"]
    lines += ["$env:E='CANARY'", "set F=CANARY", "G=CANARY", "G=2"]
    (home / ".env").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    load_settings()
    wanted = {"A": "1", "B": "1outside", "C": "${A} #", "SET": "outside", "EMPTY": "filled", "G": "2"}
    assert {name: os.environ[name] for name in wanted} == wanted
    assert caplog.messages == [
        *(f".env: line {number} is ignored. Write it as NAME=value." for number in (8, 9, 10)),
        ".env: G is there twice, and line 12 counts. Remove one.",
    ]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_a_dotenv_in_another_encoding_is_named(home, encoding):
    (home / ".env").write_text("A=1", encoding=encoding)
    with pytest.raises(ConfigError, match=r"\.env: this is not UTF-8"):
        load_settings()


def test_a_user_without_a_home_is_told_what_to_set(monkeypatch):
    for name in ("HOME", "XDG_DATA_HOME", "MUSTER_DATA_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with pytest.raises(ConfigError, match="Set HOME or MUSTER_DATA_DIR"):
        load_settings()


def test_a_missing_file_is_named(home):
    with pytest.raises(ConfigError, match=r"nope\.yaml: No such file"):
        load_settings(home / "nope.yaml")


@pytest.mark.parametrize("content", [b"Just text.", b"---\nname: a\n---\n", b"---\nname: a: b\n---\n", b"\xff\xfe-"])
def test_a_broken_skill_is_named(home, content):
    (home / "skills/a").mkdir(parents=True)
    (home / "skills/a/SKILL.md").write_bytes(content)
    with pytest.raises(ConfigError, match=r"SKILL\.md: "):
        load("agents: [{name: poet, kind: model, skills: [a]}]")
