from types import SimpleNamespace

import pytest

from muster import SessionManager, SessionNotFound
from tests.support.teams import team_of


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


def test_a_session_lives_while_it_is_used(clock):
    sessions = SessionManager(lambda: team_of(a="A"), ttl=10, clock=lambda: clock.now)
    first = sessions.get_or_create("s")
    clock.now = 9
    assert sessions.get_or_create("s") is first
    clock.now = 18
    assert (sessions.get("s"), sessions["s"], first.agent_names) == (first, first, ["a"])
    clock.now = 19
    assert (sessions.get("s"), sessions.touch("s")) == (None, False)
    assert sessions.get_or_create("s") is not first


def test_when_full_the_least_recently_active_goes():
    sessions = SessionManager(ttl=None, max_sessions=2)
    for session_id in "abac":
        sessions.get_or_create(session_id)
    assert (sessions.session_ids(), len(sessions)) == (["a", "c"], 2)
    assert [sessions.delete("a"), sessions.delete("a")] == [True, False]
    with pytest.raises(SessionNotFound):
        sessions["a"]


def test_stats_and_cleanup(clock):
    sessions = SessionManager(clock=lambda: clock.now)
    sessions.get_or_create("old").memory.add("user", "x")
    row = {"session_id": "old", "created_at": 0.0, "last_active": 0.0, "messages": 1}
    assert sessions.stats() == {"count": 1, "ttl": 900, "max_sessions": 100, "sessions": [row]}
    clock.now = 1
    sessions.get_or_create("new")
    clock.now = 900
    assert (sessions.cleanup(), sessions.session_ids()) == (["old"], ["new"])


def test_a_ttl_of_zero_expires_at_once():
    sessions = SessionManager(ttl=0)
    assert sessions.get_or_create("s") is not sessions.get_or_create("s")
