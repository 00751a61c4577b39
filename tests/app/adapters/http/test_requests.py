"""What every route does with a request, whatever its feature."""

from app.runs.service import RunService
from app.teams.router import TeamBuilder
from tests.support.client import Stream
from tests.support.routes import CONFIG, answer_everything

INIT = "/api/multi-agent/init"
GOOD = b'{"agent_names": ["writer"]}'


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

    monkeypatch.setattr(TeamBuilder, "assemble", fail)
    response = await ada.post(INIT, content=GOOD)
    assert (response.status_code, response.json()["error"]) == (500, "internal error")
    assert ("/srv/secret" in response.text, "/srv/secret" in caplog.text) == (False, True)


async def test_nor_does_one_in_a_stream_which_ends_in_an_error_frame(start, model, monkeypatch):
    async def failing():
        yield []
        raise OSError("/srv/secret")

    async def events(*_):
        return failing()

    answer_everything(model)
    ada = (await start(**CONFIG)).client()
    run = await ada.start("writer")
    monkeypatch.setattr(RunService, "follow", events)
    chat = {"model": "desk", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    for response in (await ada.get(f"{run.path}/events"), await ada.post("/v1/chat/completions", json=chat)):
        assert "Its log has the cause" in str(Stream(response.text).frames[-1][1])
        assert "/srv/secret" not in response.text


async def test_cors_is_off_until_origins_are_listed(start):
    origin = {"origin": "http://localhost:3000"}
    preflight = origin | {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    closed = (await start()).client(None)
    assert "access-control-allow-origin" not in (await closed.get("/health", headers=origin)).headers
    listed = (await start(cors_origins=["http://localhost:3000/"])).client(None)
    for response in (await listed.options(INIT, headers=preflight), await listed.post(INIT, headers=origin)):
        assert response.headers["access-control-allow-origin"] == "http://localhost:3000"
    assert "access-control-allow-origin" not in (await listed.get("/health", headers={"origin": "http://x"})).headers
