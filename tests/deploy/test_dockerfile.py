import json
import os

import pytest

from tests.support.docs import need
from tests.support.images import copied, in_context, stages, steps_of
from tests.support.processes import ROOT, run


@pytest.mark.parametrize("target", ["gateway", "aegra"])
def test_an_image_is_not_root_and_checks_its_health(target):
    last = dict(steps_of(target))
    assert last["USER"].partition(":")[0] not in ("0", "root")
    assert "CMD" in last["HEALTHCHECK"]


def test_the_default_image_is_the_gateway_and_its_data_is_a_volume():
    steps = steps_of(list(stages())[-1])
    assert ("ENV", f"MUSTER_DATA_DIR={dict(steps)['VOLUME']}") in steps


def test_the_context_holds_all_that_is_copied():
    copies = [copied(argument) for _, steps in stages().values() for name, argument in steps if name == "COPY"]
    sources = [source for flags, sources, _ in copies if "from" not in flags for source in sources]
    assert "requirements.lock" in sources
    assert [source for source in sources if not (in_context(source) and (ROOT / source).exists())] == []


@pytest.mark.parametrize(
    "path",
    [".env", ".env.production", "deploy/.env", "skills/mine/.env", "data/muster.db", "data/admin-token", ".git/config"],
)
def test_the_context_holds_no_secret_or_data(path):
    assert not in_context(path)


@pytest.mark.parametrize(
    ("variables", "flags"),
    [
        ({}, ["--host", "0.0.0.0", "--port", "8000"]),
        (
            {"HOST": "::", "PORT": "9", "CONFIG": "my $team.yaml"},
            ["--host", "::", "--port", "9", "--config", "my $team.yaml"],
        ),
    ],
)
async def test_the_gateways_command_takes_its_variables(home, variables, flags):
    need("sh")
    (home / "muster").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"")
    (home / "muster").chmod(0o755)
    done = await run(
        *json.loads(dict(steps_of("gateway"))["CMD"]), env=variables | {"PATH": f"{home}:{os.environ['PATH']}"}
    )
    assert done.stdout.splitlines() == ["serve", *flags]
