"""What Compose makes of our files. It needs no engine for that."""

import os
import re
import shlex
import shutil

import pytest
from sqlalchemy import make_url

from app.settings import Limits, load_settings
from tests.support.compose import bare_environment, check_out, compose_command, compose_config, services_in
from tests.support.docs import blocks, need
from tests.support.images import stages
from tests.support.processes import ROOT, run

PAGE = "docs/guides/deployment.md"
ALONE = "COMPOSE_FILE=deploy/gateway.yml"


@pytest.fixture(autouse=True)
def _checkout(home):
    check_out(home)


@pytest.fixture
def services(home):
    async def with_env(*lines):
        (home / ".env").write_text("\n".join(["POSTGRES_PASSWORD=secret", *lines, ""]))
        return await services_in(home)

    return with_env


@pytest.mark.parametrize("env", [None, "", (ROOT / ".env.example").read_text()], ids=["none", "empty", "example"])
async def test_without_a_password_nothing_starts_and_the_message_says_what_to_do(home, env):
    if env is not None:
        (home / ".env").write_text(env)
    done = await compose_config(home)
    assert (done.code, "POSTGRES_PASSWORD" in done.stderr, "add one to .env" in done.stderr) == (1, True, True)


@pytest.mark.parametrize("env", ["", (ROOT / ".env.example").read_text()], ids=["empty", "example"])
async def test_the_documented_start_makes_a_password_and_gives_the_graph_the_key(home, env):
    need("bash", "openssl")
    (home / ".env").write_text(env)
    # Under --help, Compose checks a command's flags and calls no engine.
    script = (
        f'set -e; docker() {{ command {shlex.join(compose_command())} "${{@:2}}" --help; }}\n' + blocks(PAGE, "bash")[0]
    )
    done = await run("bash", "-c", script, env=bare_environment())
    assert done.code == 0, done.stderr
    graph = (await services_in(home))["aegra"]["environment"]
    assert (len(graph["PGPASSWORD"]), graph["DEEPSEEK_API_KEY"]) == (48, "sk-...")


@pytest.mark.parametrize(
    ("line", "address"), [("", ("127.0.0.1", "8000")), ("GATEWAY_ADDRESS=0.0.0.0:80", ("0.0.0.0", "80"))]
)
async def test_only_the_gateways_port_is_published(services, line, address):
    everything = await services(line)
    ports = [
        (name, port["host_ip"], port["published"])
        for name, each in everything.items()
        for port in each.get("ports", ())
    ]
    assert ports == [("gateway", *address)]


async def test_the_password_arrives_as_written_and_only_where_it_is_needed(services):
    password = "a@b/c:%41 $HOME #?"
    everything = await services(f"POSTGRES_PASSWORD='{password}'", "GLM_API_KEY=glm")
    gateway, aegra, postgres = (everything[name] for name in ("gateway", "aegra", "postgres"))
    assert aegra["environment"]["PGPASSWORD"] == postgres["environment"]["POSTGRES_PASSWORD"] == password
    assert password not in aegra["environment"]["DATABASE_URL"] + str(gateway)
    assert "GLM_API_KEY" not in postgres["environment"]
    assert not gateway["networks"].keys() & postgres["networks"].keys()


@pytest.mark.parametrize("name", ["gateway", "aegra"])
async def test_the_gateway_and_the_graph_read_the_users_config_skills_and_variables(services, home, name):
    service = (await services("MY_KEY=mine", "MUSTER_CONFIG=elsewhere.yaml"))[name]
    mounts = {each["target"]: each["source"] for each in service["volumes"] if each.get("read_only")}
    config = service["environment"]["MUSTER_CONFIG"]
    assert mounts == {config: str(home / "config.yaml"), config.replace("config.yaml", "skills"): str(home / "skills")}
    assert service["environment"]["MY_KEY"] == "mine"
    assert service["build"]["target"] in stages()


async def test_data_stays_in_the_volume_whatever_the_env_file_says(services):
    gateway = (await services("MUSTER_DATA_DIR=/elsewhere"))["gateway"]
    volumes = [each["target"] for each in gateway["volumes"] if each["type"] == "volume"]
    assert volumes == [gateway["environment"]["MUSTER_DATA_DIR"]]


async def test_each_service_waits_for_the_one_behind_it_and_turns_get_their_grace_period(services):
    everything = await services()
    for name, behind in (("gateway", "aegra"), ("aegra", "postgres")):
        assert everything[name]["depends_on"][behind]["condition"] == "service_healthy"
    assert int(everything["gateway"]["stop_grace_period"].removesuffix("s")) >= Limits().shutdown_grace_seconds + 10


async def test_the_gateway_alone_is_the_same_service_without_its_upstream(services):
    lines = ("GATEWAY_ADDRESS=127.0.0.1:9000", "GATEWAY_STOP_SECONDS=99")
    gateway = (await services(*lines))["gateway"]
    del (
        gateway["depends_on"],
        gateway["environment"]["MUSTER_UPSTREAM__KIND"],
        gateway["environment"]["MUSTER_UPSTREAM__URL"],
    )
    gateway["environment"]["COMPOSE_FILE"] = "deploy/gateway.yml"
    assert await services(ALONE, *lines) == {"gateway": gateway}


@pytest.mark.parametrize("kind", ["deerflow", "langgraph"])
async def test_a_documented_env_file_puts_the_gateway_alone_in_front_of_a_server(home, caplog, kind):
    [example] = [block for block in blocks("docs/guides/upstreams.md", "dotenv") if f"KIND={kind}" in block]
    (home / ".env").write_text(example)
    [gateway] = (await services_in(home)).values()
    (home / ".env").unlink()
    os.environ.update(gateway["environment"], MUSTER_CONFIG=str(shutil.copy(ROOT / "config.yaml", home)))
    upstream = load_settings().upstream
    assert (upstream.kind, caplog.messages) == (kind, [])
    assert gateway["extra_hosts"][0].startswith(upstream.url.host)


async def test_the_profile_puts_two_like_replicas_on_one_database_behind_nginx(services, home, caplog):
    everything = await services("COMPOSE_PROFILES=replicas")
    nginx, replica, postgres = (everything[name] for name in ("nginx", "replica-1", "replicas-postgres"))
    assert (replica == everything["replica-2"], "ports" in replica, "ports" in postgres) == (True, False, False)
    served = re.findall(r"server (\S+):8000", (ROOT / "deploy/replicas.conf").read_text())
    assert (served, nginx["ports"][0]["host_ip"]) == (list(nginx["depends_on"]), "127.0.0.1")

    (home / ".env").unlink()
    os.environ.update(replica["environment"], MUSTER_CONFIG=str(shutil.copy(ROOT / "config.yaml", home)))
    address, given = make_url(load_settings().database_url.get_secret_value()), postgres["environment"]
    assert (address.username, address.database) == (given["POSTGRES_USER"], given["POSTGRES_DB"])
    assert (os.environ["PGPASSWORD"], caplog.messages) == (given["POSTGRES_PASSWORD"], [])
    assert (everything[address.host], bool(replica["networks"].keys() & postgres["networks"].keys())) == (
        postgres,
        True,
    )
