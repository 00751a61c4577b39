import asyncio

import pytest

from tests.conftest import KEY

pytestmark = pytest.mark.databases

pytestmark = pytest.mark.contract


async def test_an_agent_from_creation_to_deletion(ada):
    fields = {"description": "d", "model": "second", "skills": ["agent_orchestration"], "soul": "s"}
    response = await ada.post("/api/agents", json={"name": " 研究员-A "} | fields)
    added = {"tools": [], "shared": False, "editable": True, "model_backed": True}
    assert (response.status_code, response.json()) == (201, {"name": "研究员-a"} | added | fields)
    changed = await ada.ok("PUT", "/api/agents/研究员-A", {"soul": "new", "description": None, "model": ""})
    assert changed == response.json() | {"soul": "new", "model": None}
    assert await ada.ok("GET", "/api/agents/研究员-A") == changed
    assert changed in (await ada.ok("GET", "/api/agents"))["agents"]
    assert (await ada.delete("/api/agents/研究员-a")).status_code == 204
    for method in ("GET", "PUT", "DELETE"):
        assert (await ada.request(method, "/api/agents/研究员-a")).status_code == 404


async def test_a_name_is_taken_once(ada):
    responses = await asyncio.gather(*(ada.post("/api/agents", json={"name": name}) for name in ["x"] * 5 + ["Writer"]))
    assert sorted(response.status_code for response in responses) == [201] + [409] * 5
    assert "already exists" in responses[-1].json()["detail"]


@pytest.mark.parametrize(
    "fields",
    [
        {"name": "a/b"},
        {"name": ".."},
        {"name": "a\nb"},
        {"name": "a" * 65},
        {"model": "?"},
        {"skills": ["?"]},
        {"kind": "cli"},
    ],
)
async def test_a_bad_agent_is_refused(ada, fields):
    agents = await ada.ok("GET", "/api/agents")
    assert (await ada.post("/api/agents", json={"name": "fine"} | fields)).status_code == 400
    assert await ada.ok("GET", "/api/agents") == agents


async def test_configured_and_shared_agents_are_everyones_to_use_and_not_to_change(gateway):
    ada, root = gateway.client("ada"), gateway.client("root")
    refused = await gateway.client("ops").post("/api/agents", json={"name": "common", "shared": True})
    assert (refused.status_code, refused.json()["required_role"]) == (403, "admin")
    await root.ok("POST", "/api/agents", {"name": "common", "shared": True})
    assert "common" in (await ada.init("common")).threads
    for client, name in ((ada, "common"), (ada, "writer"), (root, "writer")):
        for method in ("PUT", "DELETE"):
            assert (await client.request(method, f"/api/agents/{name}")).status_code == 403
    await root.ok("DELETE", "/api/agents/common")


async def test_a_callers_own_agent_hides_a_later_shared_one(gateway):
    await gateway.client("ada").ok("POST", "/api/agents", {"name": "x", "soul": "own"})
    await gateway.client("root").ok("POST", "/api/agents", {"name": "x", "soul": "shared", "shared": True})
    assert [(await gateway.client(name).ok("GET", "/api/agents/x"))["soul"] for name in ("ada", "bob")] == [
        "own",
        "shared",
    ]


async def test_models_and_skills_show_no_key_or_address(ada, upstream):
    models, skills = await ada.get("/api/models"), await ada.get("/api/skills")
    assert [model["name"] for model in models.json()["models"]] == ["deepseek-chat", "second"]
    assert ("haiku" if upstream.name == "deerflow" else "agent_orchestration") in [
        skill["name"] for skill in skills.json()["skills"]
    ]
    assert not any(secret in models.text + skills.text for secret in (KEY, "127.0.0.1", "/SKILL.md"))
