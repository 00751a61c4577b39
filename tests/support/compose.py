"""The compose files, as Compose itself reads them."""

import json
import os
import shutil
import subprocess
from functools import cache

from tests.support.docs import need
from tests.support.processes import ROOT, run


@cache
def _has_plugin():
    return (
        shutil.which("docker") and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    )


def compose_command():
    if _has_plugin():
        return [shutil.which("docker"), "compose"]
    need("docker-compose")
    return [shutil.which("docker-compose")]


def check_out(folder):
    """Lays the compose files in `folder`, away from the real checkout's .env."""
    (folder / "deploy").mkdir()
    for file in ("docker-compose.yml", "deploy/gateway.yml"):
        shutil.copy(ROOT / file, folder / file)


def bare_environment():
    """Compose would take any other variable of this machine's for a line of .env."""
    return {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}


async def compose_config(folder):
    return await run(*compose_command(), "config", "--format", "json", cwd=folder, env=bare_environment())


async def services_in(folder):
    done = await compose_config(folder)
    assert (done.code, done.stderr) == (0, "")
    # Its output is a compose file again, in which a dollar sign is doubled.
    return json.loads(done.stdout.replace("$$", "$"))["services"]
