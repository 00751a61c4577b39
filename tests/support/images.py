"""The Dockerfile without an engine: each stage is a folder, and each of its steps a plain process."""

import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tests.support.processes import ROOT


def stages():
    """By name, in the file's order: what each stage starts from, and its (instruction, argument) pairs."""
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "Dockerfile").read_text()).replace("\\\n", " ")
    found = {}
    for instruction, argument in (line.split(maxsplit=1) for line in text.splitlines() if line):
        if instruction == "FROM":
            parent, _, name = argument.split()
            found[name] = parent, (steps := [])
        else:
            steps.append((instruction, argument))
    return found


def steps_of(target):
    """A stage's steps, after those of the stages that it starts from."""
    parent, steps = stages()[target]
    return (steps_of(parent) if parent in stages() else []) + steps


def copied(argument):
    """(flags, sources, destination) of a COPY."""
    words = argument.split()
    *sources, destination = (word for word in words if not word.startswith("--"))
    return dict(word[2:].split("=") for word in words if word.startswith("--")), sources, destination


def in_context(path):
    """By .dockerignore, where the last pattern that matches a path, or a folder above it, decides."""
    kept = True
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line and not line.startswith("#"):
            pattern = re.escape(line.removeprefix("!")).replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
            if re.fullmatch(f"{pattern}(/.+)?", path):
                kept = line.startswith("!")
    return kept


@dataclass
class Image:
    root: Path
    environment: dict
    workdir: str = "/"
    user: int = 0
    command: list = field(default_factory=list)
    health_check: list = field(default_factory=list)

    def path(self, inside):
        return self.root / str(PurePosixPath(self.workdir, inside)).lstrip("/")

    def placed(self, text):
        """`text`, with each absolute path moved into this image's folder."""
        return re.sub(r"(?<!\S)/", f"{self.root}/", text)


class Builder:
    """`python` stands in for the base image's."""

    def __init__(self, folder, python):
        self._folder = folder
        self._images = {}
        (folder / "bin").mkdir()
        (folder / "bin/python").symlink_to(python.resolve())

    def build(self, target):
        if target not in self._images:
            image = self._images[target] = Image(self._folder / target, {"PATH": f"{self._folder}/bin:{os.defpath}"})
            image.root.mkdir()
            for instruction, argument in steps_of(target):
                self._take(image, instruction, argument)
        return self._images[target]

    def _take(self, image, instruction, argument):
        match instruction:
            case "ENV":
                for name, value in (pair.split("=", 1) for pair in shlex.split(argument)):
                    image.environment[name] = image.placed(value).replace("$PATH", image.environment["PATH"])
            case "WORKDIR":
                image.workdir = argument
                image.path(".").mkdir(parents=True, exist_ok=True)
            case "COPY":
                self._copy(image, *copied(argument))
            case "RUN":
                self._run(image, argument)
            case "USER":
                image.user = int(argument.partition(":")[0])
            case "CMD":
                image.command = json.loads(argument)
            case "HEALTHCHECK":
                image.health_check = json.loads(argument.partition("CMD")[2])
            case _:
                assert instruction in ("EXPOSE", "VOLUME"), f"Teach this builder {instruction}."

    def _copy(self, image, flags, sources, destination):
        def ignored(folder, names):
            return [name for name in names if not in_context(str(Path(folder, name).relative_to(ROOT)))]

        for source in sources:
            origin = self.build(flags["from"]).path(source) if "from" in flags else ROOT / source
            if origin.is_dir():
                shutil.copytree(
                    origin, image.path(destination), symlinks=True, ignore=None if "from" in flags else ignored
                )
            else:
                image.path(destination).mkdir(parents=True, exist_ok=True)
                shutil.copy(origin, image.path(destination))

    def _run(self, image, command):
        if command.startswith("useradd "):  # It would change this machine, and a uid needs no name.
            return
        if os.geteuid():
            command = re.sub(r" -[og] \d+", "", command)
        # This machine's variables say how pip reaches its index.
        options = {"cwd": image.path("."), "env": os.environ | image.environment, "umask": 0o022}
        done = subprocess.run(image.placed(command), shell=True, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
