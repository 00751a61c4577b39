"""What every route does with a request, whatever its feature."""

import codecs

import pytest

from app.teams.assembly import Assembly

INIT = "/api/multi-agent/init"
GOOD = b'{"agent_names": ["writer"]}'


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (GOOD, {}),
        (GOOD, {"content-type": "application/x-www-form-urlencoded"}),
        (GOOD, {"content-type": "text/plain;charset=UTF-8", "authorization": "bearer  token-ada"}),
        (codecs.BOM_UTF8 + GOOD + b"\r\n", {"content-type": "application/json"}),
    ],
)
async def test_a_request_as_people_send_it_works(ada, content, headers):
    assert (await ada.post(INIT, content=content, headers=headers)).json()["status"] == "success"


async def test_a_malformed_body_is_a_400_that_names_the_cause(ada):
    causes = {
        b"{'a': 1}": "not JSON",
        b"[]": "JSON object",
        b"null": "body",
        '{"metadata": {"a": "é"}}'.encode("latin-1"): "UTF-8",
        b'{"metadata": {"a": "\\ud83d"}}': "surrogate",
        b'{"metadata": {"a": ' + b"[" * 300 + b"]" * 300 + b"}}": "nested",
        b"[" * 100_000: "not JSON",
        b'{"thread_id": "a/b"}': "thread_id",
    }
    for content, cause in causes.items():
        response = await ada.post("/api/threads", content=content)
        assert (response.status_code, cause in response.json()["detail"]) == (400, True), response.text
    assert await ada.ok("POST", "/api/threads/search") == []


async def test_a_body_past_the_limit_is_a_413_also_in_chunks(gateway):
    async def chunks():
        for _ in range(9):
            yield b" " * 2**20

    for content in (b" " * (8 * 2**20 + 1), chunks()):
        response = await gateway.client().post(INIT, content=content)
        assert (response.status_code, response.json()["error"]) == (413, "request body too large")


async def test_the_caller_is_checked_before_the_body_and_the_route(gateway):
    for method, path in (("POST", INIT), ("GET", "/nope"), ("GET", INIT)):
        assert (await gateway.client(None).request(method, path, content=b"{")).status_code == 401
    for path in ("/nope", INIT):
        assert (await gateway.client().get(path)).json()["error"] == "not found"


async def test_the_probes_answer_get_and_head_without_a_token(gateway):
    nobody = gateway.client(None)
    assert await nobody.ok("GET", "/health") == {"status": "ok"}
    assert [(await nobody.head(probe)).status_code for probe in ("/health", "/ready")] == [200, 200]


async def test_an_unexpected_failure_says_nothing_of_itself(ada, monkeypatch, caplog):
    async def fail(*_):
        raise OSError("/srv/secret")

    monkeypatch.setattr(Assembly, "assemble", fail)
    response = await ada.post(INIT, content=GOOD)
    assert (response.status_code, response.json()["error"]) == (500, "internal error")
    assert ("/srv/secret" in response.text, "/srv/secret" in caplog.text) == (False, True)


async def test_cors_is_off_until_origins_are_listed(start):
    origin = {"origin": "http://localhost:3000"}
    preflight = origin | {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    closed = (await start()).client(None)
    assert "access-control-allow-origin" not in (await closed.get("/health", headers=origin)).headers
    listed = (await start(cors_origins=["http://localhost:3000/"])).client(None)
    for response in (await listed.options(INIT, headers=preflight), await listed.post(INIT, headers=origin)):
        assert response.headers["access-control-allow-origin"] == "http://localhost:3000"
    assert "access-control-allow-origin" not in (await listed.get("/health", headers={"origin": "http://x"})).headers
