"""A compose file's services as plain processes on loopback, with their variables, mounts, health checks and order."""

import asyncio
import os
import re
import shlex
import shutil
import socket
import subprocess
from contextlib import asynccontextmanager
from graphlib import TopologicalSorter
from pathlib import Path

from tests.support.images import Image
from tests.support.processes import run

_NOBODY = 65534
"""PostgreSQL refuses root, and a uid that has no name."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Stack:
    def __init__(self, services, builder, folder, *, can_change_user):
        self._services = services
        self._folder = folder
        self._can_change_user = can_change_user
        self._ports = {str(port): str(free_port()) for port in (8000, 2026, 5432)}
        self._images = {
            name: builder.build(service["build"]["target"]) if "build" in service else self._postgres()
            for name, service in services.items()
        }
        self._order = list(TopologicalSorter({k: v.get("depends_on", ()) for k, v in services.items()}).static_order())
        self.processes = {}
        self.url = self.local("http://127.0.0.1:8000")

    def local(self, text):
        """`text`, with free ports for the usual ones, and nothing that listens beyond loopback."""
        return re.sub(rf"\b({'|'.join(self._ports)})\b", lambda port: self._ports[port[0]], text).replace(
            "0.0.0.0", "127.0.0.1"
        )

    def exec_prefix(self, name):
        """What `docker compose exec NAME` becomes, in a shell."""
        options = self._options(name)
        user = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"] if (uid := options.get("user")) else []
        return shlex.join([*user, "env", "-i", "-C", str(options["cwd"]), *map("=".join, options["env"].items())])

    async def is_healthy(self, name):
        own = self._services[name].get("healthcheck")
        check = own["test"][1:] if own else self._images[name].health_check
        return (await run(*map(self.local, check), **self._options(name))).code == 0

    @asynccontextmanager
    async def up(self):
        try:
            for name in self._order:
                await self._start(name)
            yield
        finally:
            for process in reversed(self.processes.values()):
                if process.poll() is None:
                    process.terminate()
                    await asyncio.to_thread(process.wait)
            self.processes.clear()

    async def _start(self, name):
        image, log = self._images[name], self._folder / f"{name}.log"
        for mount in self._services[name]["volumes"]:
            if mount["type"] == "bind":
                source, target = Path(mount["source"]), image.path(mount["target"])
                shutil.copytree(source, target, dirs_exist_ok=True) if source.is_dir() else shutil.copy(source, target)
        with log.open("a") as output:
            command = list(map(self.local, image.command))
            self.processes[name] = subprocess.Popen(command, stdout=output, stderr=output, **self._options(name))
        async with asyncio.timeout(180):
            while not await self.is_healthy(name):
                assert self.processes[name].poll() is None, log.read_text()
                await asyncio.sleep(0.5)

    def _options(self, name):
        image, service = self._images[name], self._services[name]
        # A service's name resolves only on a network that the two share.
        peers = "|".join(
            peer for peer, each in self._services.items() if each["networks"].keys() & service["networks"].keys()
        )

        def moved(value):
            return re.sub(rf"(?<=[/@])(?:{peers})(:\d+)", lambda at: "127.0.0.1" + self.local(at[1]), value)

        given = {
            key: image.placed(each) if each[:1] == "/" else moved(each) for key, each in service["environment"].items()
        }
        user = _as_user(image.user) if self._can_change_user or "build" not in service else {}
        return {"cwd": image.path("."), "env": image.environment | given} | user

    def _postgres(self):
        """What the official image does with its variables, done with this machine's PostgreSQL."""
        programs = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True, check=True).stdout.strip()
        script = """
            set -e
            if [ ! -d data ]; then
              printf '%s\\n' "$POSTGRES_PASSWORD" >password
              initdb -D data --username "$POSTGRES_USER" --pwfile password --auth scram-sha-256 -E UTF8 --no-sync
              echo "CREATE DATABASE $POSTGRES_DB" | postgres --single -D data postgres
            fi
            exec postgres -D data -p 5432 -c listen_addresses=127.0.0.1 -c unix_socket_directories=
        """
        path = {"PATH": f"{programs}:{os.defpath}"}
        image = Image(self._folder / "postgres", path, user=_NOBODY, command=["sh", "-c", script])
        image.root.mkdir()
        if os.geteuid() == 0:
            os.chown(image.root, image.user, image.user)
        return image


def _as_user(uid):
    return {"user": uid, "group": uid, "extra_groups": []} if os.geteuid() == 0 else {}
