import pytest

from muster import Agent, AgentCoordinator


@pytest.mark.parametrize(
    ("ballot", "meant"),
    [
        ("I vote for writer.", "writer"),
        ("vote:b. I would never vote:a.", "b"),
        ("I won't vote for a; I vote for **Writer**.", "writer"),
        ("The proposal of agent10 convinces me", "agent10"),
        ("It is a close call, but writer.", "writer"),
        ("writer is better than b", "writer"),
        ("b was vague. My choice is writer", "writer"),
        ("writer and b are fine. Vote: a", "a"),
        ("vote: a because it is short", "a"),
        ("我投给writer，不选b", "writer"),
        ("**Vote**: writer (b was vague)", "writer"),
        ('{"vote": "writer", "reason": "b was vague"}', "writer"),
        ("The weakest is b; I vote writer", "writer"),
        ("I can't fault it so vote:writer. b was weak", "writer"),
        ("I vote for writer. b said vote:b", None),
        ("vote:a or vote:b", None),
        ("writer and b are both good", None),
        ("That is a hard one, and I can't say", None),
        ("vote:agent100", None),
    ],
)
async def test_a_ballot_counts_for_the_candidate_that_it_names_or_clearly_picks(ballot, meant):
    team = AgentCoordinator()
    for name in ("a", "b", "writer", "agent1", "agent10"):
        team.register_agent(Agent(name, lambda _: ballot))
    assert (await team.arun("Go", "consensus"))["rounds"][-1]["votes"] == ({meant: 5} if meant else {})
