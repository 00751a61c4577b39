"""Skill folders as people have them, and the files that a skill bundles."""

import pytest

from app.settings import load_settings
from muster import build_coordinator
from muster.exceptions import ConfigError
from tests.support.scripted_model import calls, says
from tests.support.tools import offered_in, results_in


def skill(folder, name, **files):
    for path, text in (
        {"SKILL.md": f"---\nname: {name}\ndescription: About {name}.\n---\nSee forms.md."} | files
    ).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def agent_with(home, model, *skills):
    served = f"models: [{{name: m, base_url: '{model.url}'}}]\nlimits: {{tool_result_chars: 1100}}"
    (home / "config.yaml").write_text(f"{served}\nagents: [{{name: a, kind: model, skills: {list(skills)}}}]")
    return build_coordinator(path=home / "config.yaml").agents[0]


async def test_an_agent_reads_its_skills_files_and_nothing_else(home, model):
    bundled = {
        "FORMS.md": "Fill it in",
        "ref/long.txt": "a" * 1000 + "b" * 500,
        ".env": "canary",
        "font.ttf": b"\xff\xfe",
    }
    folder = skill(home / "skills/pdf", "pdf", **bundled)
    skill(home / "skills/other", "other", **{"notes.md": "canary"})
    (home / "secret.txt").write_text("canary")
    (folder / "link.txt").symlink_to(home / "secret.txt")
    (folder / "keys.txt").symlink_to(folder / ".env")
    (folder / "linked").symlink_to(home)
    readable = ["FORMS.md", "./forms.md", "/mnt/skills/public/pdf/FORMS.md"]
    refused = [
        "../other/notes.md",
        str(home / "secret.txt"),
        ".env",
        "link.txt",
        "keys.txt",
        "linked/secret.txt",
        "font.ttf",
        "",
    ]
    asked = [{"name": "PDF", "path": path} for path in (*readable, *refused)]
    asked += [
        {"name": "other", "path": "notes.md"},
        *({"name": "pdf", "path": "ref\\long.txt", "page": n} for n in (3, "2")),
    ]
    model.script(calls("load_skill", {"name": "pdf"}), calls("read_skill_file", *asked), says("Done"))

    assert await agent_with(home, model, "pdf").ahandle("Go") == "Done"
    assert ("ref/long.txt" in (listed := results_in(model.calls[1])[0]), ".env" in listed) == (True, False)
    *results, last = results_in(model.calls[2])
    assert (results[:3], {each[:6] for each in results[3:]}) == (["Fill it in"] * 3, {"Error:"})
    assert (last, "canary" in model.calls[2].text) == ("b" * 500 + "\n[Page 2 of 2.]", False)


async def test_a_skill_without_files_adds_no_tool_for_them(home, model):
    skill(home / "skills/plain", "plain")
    model.script(says("Done"))
    await agent_with(home, model, "plain").ahandle("Go")
    assert offered_in(model.calls[0]) == ["load_skill"]


async def test_linked_folders_are_found_and_repeated_or_malformed_skills_warned_of(home, model, caplog):
    skill(home / "skills/a", "twin"), skill(home / "skills/b", "Twin")
    skill(home / "skills/broken", "broken", **{"SKILL.md": "No front matter"})
    (home / "skills/linked").symlink_to(skill(home / "elsewhere", "linked", **{"forms.md": "Fill it in"}))
    (home / "skills/a/up").symlink_to(home / "skills")
    model.script(calls("read_skill_file", {"name": "linked", "path": "forms.md"}), says("Done"))
    await agent_with(home, model, "linked").ahandle("Go")
    assert results_in(model.calls[1]) == ["Fill it in"]

    caplog.clear()
    assert load_settings().skills.keys() == {"agent_orchestration", "twin", "linked"}
    [twins, broken] = caplog.messages
    assert ("skills/b replaces" in twins, "skills/broken/SKILL.md: begin the file" in broken) == (True, True)
    with pytest.raises(ConfigError, match="begin the file"):
        agent_with(home, model, "broken")
