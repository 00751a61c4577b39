import pytest

from muster.security import REQUIRED_ROLE, TokenAuthenticator

FIRST_ALLOWED = {
    "readonly": {"health", "agents", "status"},
    "user": {"run"},
    "operator": {"runs.list", "runs.get", "history", "sessions.stats", "sessions.cleanup", "sessions.delete"},
    "admin": {"register"},
}


def test_a_header_gives_its_tokens_role():
    tokens = TokenAuthenticator({"user": "u", "admin": "a"})
    headers = ["Bearer u", "bearer a", "Bearer x", "Basic a", "a", "Bearer é", "Bearer ", "", None]
    assert list(map(tokens.authenticate, headers)) == ["user", "admin", *[None] * 7]


def test_each_role_may_do_what_those_below_it_may():
    tokens, allowed = TokenAuthenticator({}), set()
    for role, actions in FIRST_ALLOWED.items():
        allowed |= actions
        assert {action for action in REQUIRED_ROLE if tokens.allows(role, action)} == allowed
    assert (len(REQUIRED_ROLE), tokens.allows(None, "health")) == (11, False)
    with pytest.raises(ValueError, match="unknown action"):
        tokens.allows("admin", "fly")


@pytest.mark.parametrize(("roles", "said"), [({"root": "t"}, "unknown roles"), ({"user": " "}, "empty token")])
def test_wrong_roles_are_refused(roles, said):
    with pytest.raises(ValueError, match=said):
        TokenAuthenticator(roles)
