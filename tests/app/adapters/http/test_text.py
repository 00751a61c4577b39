"""What a caller or a model writes cannot become a frame or a header."""

from tests.support.client import LEADER, Stream, Team
from tests.support.routes import CONFIG
from tests.support.scripted_model import dispatches, refuses, says

FORGERY = 'a\r\n\r\nid: 99\revent: error\ndata: {"status": []}\n\ndata: [DONE]\n\n\u2028\x85x-forged: 1'


async def test_a_message_a_name_an_answer_and_an_error_forge_no_frame(start, model):
    ada = (await start(**CONFIG)).client()
    team = await ada.init("writer")
    model.script(dispatches(writer=FORGERY), writer=[says(FORGERY), refuses(400, FORGERY)])
    led = await team.turn(LEADER, FORGERY)
    written = await team.turn("writer", FORGERY)
    assert (led.status, written.text) == ([["writer", FORGERY]], FORGERY)
    assert (await team.refusal("writer"))[0] == 502
    assert (await Team(ada, {FORGERY: team.threads["writer"]}).refusal(FORGERY))[0] in (400, 502)

    model.script(dispatches(writer=FORGERY), says(FORGERY), writer=refuses(400, FORGERY))
    run = await ada.start("writer", message=FORGERY)
    assert (await run.outcome())["final"] == FORGERY
    events = (await ada.get(f"{run.path}/events")).text

    model.script(dispatches(writer=FORGERY), says(FORGERY), writer=says(FORGERY))
    body = {"model": "desk", "stream": True, "messages": [{"role": "user", "content": FORGERY}]}
    chat = (await ada.post("/v1/chat/completions", json=body)).text
    chunks = Stream(chat.removesuffix("data: [DONE]\n\n")).data_of("")
    assert "".join(each["choices"][0]["delta"]["content"] or "" for each in chunks) == FORGERY
    assert "\r" not in led.body + written.body + events + chat


async def test_a_request_id_comes_back_only_where_it_is_plain(ada):
    for given, kept in ((b"a-1.b:2", True), (b"a\tb", False), (b"a\x85x-forged: 1", False), (b"a" * 65, False)):
        answer = await ada.get("/api/agents", headers={"x-request-id": given})
        assert [value == given for name, value in answer.headers.raw if name == b"x-request-id"] == [kept]
