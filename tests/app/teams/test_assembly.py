import asyncio

import pytest

from tests.support.client import LEADER, Team
from tests.support.scripted_model import dispatches_in_text, says

pytestmark = pytest.mark.contract

INIT = "/api/multi-agent/init"


async def test_init_creates_a_leader_and_briefed_threads(ada):
    answer = await ada.ok(
        "POST", INIT, {"agent_names": [" Researcher", "writer", "WRITER"], "main_agent_name": "Boss "}
    )
    threads = answer.pop("thread_ids")
    assert answer == {"status": "success", "main_agent_name": "boss"}
    assert list(threads) == ["boss", "researcher", "writer"]
    leader = await ada.ok("GET", "/api/agents/boss")
    assert (leader["skills"], bool(leader["soul"])) == (["agent_orchestration"], True)
    for name, thread_id in threads.items():
        [briefing] = await ada.messages(thread_id)
        assert briefing["additional_kwargs"] == {"kind": "briefing", "sender": "boss"}
        assert "- researcher: Duties of researcher.\n- writer: Duties of writer." in briefing["content"]
        assert ("```agent_orchestration" in briefing["content"]) == (name == "boss")


async def test_a_search_rebuilds_a_lost_map(ada, team):
    await ada.init("writer")
    team_id = (await ada.ok("GET", f"/api/threads/{team.threads[LEADER]}"))["metadata"]["team_id"]
    found = await ada.ok("POST", "/api/threads/search", {"metadata": {"team_id": team_id}})
    assert {thread["metadata"]["agent_name"]: thread["thread_id"] for thread in found} == team.threads
    assert sorted(thread["metadata"]["team_role"] for thread in found) == ["leader", "specialist", "specialist"]


async def test_racing_calls_share_one_leader(ada):
    teams = await asyncio.gather(*(ada.init("writer") for _ in range(8)))
    assert len({team.threads[LEADER] for team in teams}) == 8
    assert [agent["name"] for agent in (await ada.ok("GET", "/api/agents"))["agents"]].count(LEADER) == 1


async def test_a_reused_leader_keeps_its_soul_and_still_has_the_skill_and_this_teams_model(ada, model):
    made = await ada.ok("POST", "/api/agents", {"name": LEADER, "soul": "My own soul."})
    team = await ada.init("writer", model="second")
    model.script(says("Hi"))
    await team.turn(LEADER)
    assert await ada.ok("GET", f"/api/agents/{LEADER}") == made
    assert "My own soul." in model.calls[0].messages[0]["content"]
    assert "agent_orchestration" in model.calls[0].text
    assert model.calls[0].body["model"] == "second"


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ({}, 400, "agent_names"),
        ({"agent_names": []}, 400, "agent_names"),
        ({"agent_names": "writer"}, 400, "list"),
        ({"agent_names": [" "]}, 400, "agent_names[0]"),
        ({"agent_names": ["ghost", "writer", "spook"]}, 400, "'ghost', 'spook'"),
        ({"agent_names": ["writer"], "main_agent_name": "Writer"}, 400, "among agent_names"),
        ({"agent_names": ["writer"], "main_agent_name": "../x"}, 400, "cannot name an agent"),
        ({"agent_names": [f"a{n}" for n in range(256)]}, 400, "at most 256"),
        ({"agent_names": ["writer"], "model": "nope"}, 502, "deepseek-chat, second"),
    ],
)
async def test_a_refused_init_creates_nothing(ada, body, status, said):
    agents = await ada.ok("GET", "/api/agents")
    response = await ada.post(INIT, json=body)
    assert (response.status_code, set(response.json())) == (status, {"error", "detail"})
    assert said in response.json()["detail"]
    assert await ada.ok("POST", "/api/threads/search") == []
    assert await ada.ok("GET", "/api/agents") == agents


async def test_a_map_made_by_hand_gets_its_leader_briefed_once(ada, model):
    team = Team(ada, {LEADER: await ada.new_thread(), "Writer": await ada.new_thread()})
    model.script(dispatches_in_text(writer="Draft"), says("Done"))
    assert (await team.turn(LEADER)).status == [["Writer", "Draft"]]
    await team.turn(LEADER)
    [briefing] = await team.notices(LEADER, "briefing")
    assert "- Writer: Duties of writer." in briefing
    assert "- Writer: Duties of writer." in model.calls[0].text


async def test_the_team_is_exactly_the_map_sent(ada, team, model):
    subset = Team(ada, {name: team.threads[name] for name in (LEADER, "writer")})
    model.script(dispatches_in_text(researcher="Dig"), dispatches_in_text(writer="Draft"))
    assert (await subset.turn(LEADER)).status == [["writer", "Draft"]]
    assert "researcher" not in (await team.notices(LEADER, "briefing"))[-1]
    assert await team.contents("researcher") == []


async def test_a_team_finds_a_registered_agent_where_no_other_has_its_name(gateway, ada, model):
    await ada.ok("POST", "/api/agents", {"name": "poet", "soul": "I am poet."})
    entries = [
        {"name": name, "kind": "model", "system_prompt": "I am registered."} for name in ("Critic", "writer", "poet")
    ]
    assert (await gateway.client("root").register(*entries))[0] == 200
    team = await ada.init("critic", "writer", "poet")
    for name, answers_as in (("critic", "registered"), ("writer", "writer"), ("poet", "poet")):
        model.script(**{answers_as: says(name)})
        assert (await team.turn(name)).text == name
    assert "critic" not in [agent["name"] for agent in (await ada.ok("GET", "/api/agents"))["agents"]]


@pytest.mark.contract("embedded")
async def test_a_registered_agent_of_any_kind_can_join_a_team(gateway, ada):
    await gateway.client("root").register({"name": "parrot", "kind": "echo"})
    assert (await (await ada.init("parrot")).turn("parrot")).text == "parrot echo: Go."
