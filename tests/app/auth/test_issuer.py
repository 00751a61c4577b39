"""Tokens of an outside issuer, whose keys are on a real server."""

import asyncio
import base64
import hashlib
import hmac
import json
import time

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jose import jwk, jwt

from app.settings import load_settings
from muster.exceptions import ConfigError
from tests.support import clock

ISSUER = "https://login.example.com"


def new_key(algorithm):
    key = rsa.generate_private_key(65537, 2048) if algorithm[0] == "R" else ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return algorithm, jwk.construct(pem, algorithm)


KEYS = {"old": new_key("RS256"), "new": new_key("ES256"), "foreign": new_key("RS256"), "long": new_key("RS512")}


def claims_of(**claims):
    usual = {"iss": ISSUER, "aud": "muster", "sub": "ada", "exp": time.time() + 60}
    return {name: value for name, value in (usual | claims).items() if value is not None}


def token(key="old", kid=None, **claims):
    algorithm, private = KEYS[key]
    return jwt.encode(claims_of(**claims), private, algorithm, {"kid": kid or key})


def forged(algorithm, secret=None):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = b".".join(encoded(json.dumps(part).encode()) for part in ({"alg": algorithm, "kid": "old"}, claims_of()))
    return (signed + b"." + encoded(hmac.digest(secret, signed, hashlib.sha256) if secret else b"")).decode()


class Issuer:
    def __init__(self):
        self.published, self.status, self.fetches = ["old", "long"], 200, 0

    async def keys(self, _request):
        self.fetches += 1
        keys = [KEYS[kid][1].public_key().to_dict() | {"kid": kid} for kid in self.published]
        return web.json_response({"keys": [{"kty": "OKP", "kid": "other"}, {"kty": "RSA"}, *keys]}, status=self.status)


@pytest.fixture
async def issuer(start, stack):
    issuer, app = Issuer(), web.Application()
    app.router.add_get("/keys", issuer.keys)
    await (runner := web.AppRunner(app)).setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()

    async def trusted(**options):
        url = f"http://127.0.0.1:{runner.addresses[0][1]}/keys"
        settings = {"issuer": ISSUER, "audience": "muster", "jwks_url": url} | options
        issuer.gateway = await start(auth={"jwt": settings, "tokens": [{"name": "ada", "token": "token-ada"}]})
        client = issuer.gateway.client(None)
        return lambda bearer: client.get("/api/v1/auth/me", headers={"authorization": f"Bearer {bearer}"})

    issuer.trusted = trusted
    return issuer


async def test_its_caller_is_not_the_caller_of_the_same_name_from_elsewhere(issuer):
    me = await issuer.trusted()
    bearer = token(aud=["other", "muster"], at_hash="x")
    assert (await me(bearer)).json() == {"name": "ada", "source": "jwt", "role": "user"}
    thread = await issuer.gateway.client(token=bearer).new_thread()
    for namesake in ("token-ada", token(sub="Ada"), token(sub="ada "), token(sub="token:ada")):
        assert (await issuer.gateway.client(token=namesake).get(f"/api/threads/{thread}")).status_code == 404
    assert (await issuer.gateway.client(token=token()).get(f"/api/threads/{thread}")).status_code == 200


async def test_what_is_refused(issuer):
    me = await issuer.trusted()
    bad = {
        "expired": token(exp=time.time() - 60),
        "not yet valid": token(nbf=time.time() + 600),
        "endless": token(exp=None),
        "an expiry that is no time": token(exp=[1]),
        "for another audience": token(aud="other"),
        "for no audience": token(aud=None),
        "of another issuer": token(iss="https://other.example.com"),
        "of nobody": token(sub=None),
        "of a number": token(sub=7),
        "with a NUL": token(sub="a\0"),
        "under another key": token("foreign", kid="old"),
        "under an algorithm that is not pinned": token("long"),
        "unsigned": forged("none"),
        "with a list for its algorithm": forged(["RS256"]),
        "signed with the public key": forged("HS256", KEYS["old"][1].public_key().to_pem()),
    }
    assert {why: (await me(bearer)).status_code for why, bearer in bad.items()} == dict.fromkeys(bad, 401)


async def test_keys_are_cached_and_follow_a_rotation(issuer):
    me = await issuer.trusted()
    assert {answer.status_code for answer in await asyncio.gather(*(me(token()) for _ in range(10)))} == {200}
    assert issuer.fetches == 1
    issuer.published = ["new"]
    assert [(await me(token(key))).status_code for key in ("new", "old", "new")] == [200, 401, 200]
    assert {(await me(token(kid=f"made-up-{n}"))).status_code for n in range(10)} == {401}
    assert issuer.fetches == 3


async def test_a_withdrawn_key_stops_working_without_a_new_one_being_used(issuer):
    me = await issuer.trusted(keys_seconds=clock.LIMIT)
    assert (await me(token())).status_code == 200
    issuer.published = []
    clock.advance(clock.LIMIT)
    assert (await me(token())).status_code == 401


async def test_an_outage_of_the_issuer_is_no_reason_to_log_in_again(issuer):
    me = await issuer.trusted(keys_seconds=clock.LIMIT)
    assert (await me(token())).status_code == 200
    issuer.status = 500
    clock.advance(clock.LIMIT)
    assert ((await me(token())).status_code, issuer.fetches) == (200, 2)
    me = await issuer.trusted()
    assert [(await me(bearer)).status_code for bearer in (token(), "token-ada")] == [503, 200]


@pytest.mark.parametrize(
    ("options", "claims", "role"),
    [
        ({}, {"role": "admin"}, "user"),
        ({"role_claim": "role"}, {"role": "operator"}, "operator"),
        ({"role_claim": "role"}, {"role": {"admin": False}}, "readonly"),
        ({"role_claim": "role", "default_role": "user"}, {}, "user"),
        ({"role_claim": "scope"}, {"scope": "openid user"}, "user"),
        ({"role_claim": "realm_access.roles"}, {"realm_access": {"roles": ["user", "admin", {}]}}, "admin"),
        ({"role_claim": "https://example.com/roles"}, {"https://example.com/roles": ["operator"]}, "operator"),
        ({"role_claim": "groups", "roles": {"All staff": "user"}}, {"groups": ["admin", "All staff"]}, "user"),
    ],
)
async def test_the_role(issuer, options, claims, role):
    assert (await (await issuer.trusted(**options))(token(**claims))).json()["role"] == role


async def test_a_shared_secret_algorithm_cannot_be_pinned(configure):
    configure(auth={"jwt": {"issuer": ISSUER, "audience": "a", "jwks_url": f"{ISSUER}/keys", "algorithms": ["HS256"]}})
    with pytest.raises(ConfigError, match=r"auth.jwt.algorithms\[0\]"):
        load_settings()


async def test_the_audience_may_be_in_another_claim_as_in_cognitos_access_tokens(issuer):
    me = await issuer.trusted(audience_claim="client_id")
    tokens = (token(aud=None, client_id="muster"), token(aud=None, client_id="other"), token(), token(aud=None))
    assert [(await me(each)).status_code for each in tokens] == [200, 401, 401, 401]
