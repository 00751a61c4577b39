"""Everything that a release offered is still offered. Each release has a copy of its snapshots, which never changes."""

import json

import pytest

from muster import __version__
from tests.support.processes import ROOT

DATA = ROOT / "tests/data"
RELEASES = sorted(folder.name for folder in (DATA / "releases").iterdir())
SNAPSHOTS = [*sorted((DATA / "surface").iterdir()), DATA / "library-surface.txt"]
CHANGED_SAFELY = {
    # A model that the catalogue knows now has its real window. Any other still has this one.
    "models[].context_tokens: int = 128000",
}


def facts_in(snapshot):
    """Give a snapshot's lines. An indented one, such as a flag, is joined to the line that it stands under."""
    heading = ""
    for line in snapshot.read_text(encoding="utf-8").splitlines():
        if line.startswith(" "):
            yield heading + line
        else:
            yield (heading := line)


def extends(now, released):
    """Whether a signature is the released one with more optional parameters, none of which moves a positional one."""
    if not (")" in released and now.partition("(")[0] == released.partition("(")[0]):
        return False
    (new, new_end), (old, old_end) = (each.partition("(")[2].rpartition(")")[::2] for each in (now, released))
    new, old = new.split(", "), old.split(", ")
    positional = old[: old.index("*")] if "*" in old else old
    is_optional = all("=" in each or "*" in each for each in {*new} - {*old})
    has_same_end = new_end == old_end or new_end.startswith(f"{old_end} < ")  # A class may gain a base.
    return is_optional and has_same_end and {*old} <= {*new} and new[: len(positional)] == positional


def api_facts_in(file):
    document = json.loads(file.read_text(encoding="utf-8"))
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield method, path, operation["operationId"]
            yield from ((method, path, parameter["name"]) for parameter in operation.get("parameters", ()))
            yield from ((method, path, status) for status in operation["responses"])
    for name, schema in document["components"]["schemas"].items():
        yield from ((name, field) for field in schema.get("properties", ()))


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("snapshot", SNAPSHOTS, ids=lambda file: file.stem)
def test_its_commands_config_and_library_are_still_there(release, snapshot):
    now = set(facts_in(snapshot))
    changed = set(facts_in(DATA / "releases" / release / snapshot.name)) - now - CHANGED_SAFELY
    assert [fact for fact in changed if not any(extends(each, fact) for each in now)] == []


@pytest.mark.parametrize("release", RELEASES)
def test_its_routes_and_fields_are_still_there(release):
    released = set(api_facts_in(DATA / "releases" / release / "openapi.json"))
    assert released - set(api_facts_in(ROOT / "docs/openapi.json")) == set()


def test_this_version_has_its_snapshots_and_its_data_folder():
    assert (__version__ in RELEASES, (DATA / "folders" / __version__).is_dir()) == (True, True)
