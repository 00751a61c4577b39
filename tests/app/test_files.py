"""Files: their routes, their limits, how agents read and write them, and when they go."""

import asyncio
import base64
import hashlib
import os

import pytest

from tests.support import clock, documents
from tests.support.client import LEADER, RUNS, eventually
from tests.support.processes import run_muster
from tests.support.scripted_model import calls, dispatches, dispatches_in_text, refuses, says
from tests.support.tools import offered_in, results_in, uses, with_tools

FILES = "/api/files"
WRITERS = [
    {"name": name, "kind": "model", "system_prompt": f"I am {name}.", "write_files": name == "writer"}
    for name in ("researcher", "writer")
]
TABLE = "order,city,amount\n" + "".join(f"{number},town {number},{number * 3}\n" for number in range(1, 5001))


async def prompt_with(client, model, name, content):
    """What an agent is sent, and the run."""
    model.script(writer=says("Read"))
    run = await client.start("writer", strategy="sequential", files=[await client.upload(name, content)])
    outcome = await run.outcome()
    return model.calls[-1], outcome


def images_in(call):
    parts = (part for message in call.messages if isinstance(message["content"], list) for part in message["content"])
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def stored_rows(database):
    return [database.count(table) for table in ("files", "file_parts", "conversation_files")]


# The routes.


@pytest.mark.databases
async def test_a_file_is_stored_listed_downloaded_and_deleted(ada, database):
    content = b"\0" + os.urandom(1_300_000)
    status, file = await ada.try_upload("data.bin", content)
    assert (status, file["name"], file["media_type"], file["size"]) == (
        201,
        "data.bin",
        "application/octet-stream",
        len(content),
    )
    assert "cannot read" in file["warning"]
    other = await ada.ok("GET", f"{FILES}/{await ada.upload('a.txt', 'Hello')}")
    assert other == {"id": other["id"], "name": "a.txt", "media_type": "text/plain", "size": 5}
    assert (await ada.ok("GET", FILES))["files"] == [other, file]
    page = await ada.ok("GET", f"{FILES}?limit=1")
    assert (await ada.ok("GET", f"{FILES}?cursor={page['next_cursor']}"))["files"] == [file]
    assert hashlib.sha256(await ada.download(file)).digest() == hashlib.sha256(content).digest()
    for each in (file, other):
        assert (await ada.delete(f"{FILES}/{each['id']}")).status_code == 204
        assert (await ada.get(f"{FILES}/{each['id']}/content")).status_code == 404
    assert stored_rows(database) == [0, 0, 0]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.html", "<p>Hi<script>alert(1)</script>"), ("a.svg", "<svg onload='alert(1)'/>"), ("a.js", "alert(1)")],
)
async def test_no_download_can_run_in_the_consoles_origin(ada, name, content):
    headers = (await ada.get(f"{FILES}/{await ada.upload(name, content)}/content")).headers
    assert headers["content-disposition"].startswith("attachment;")
    assert (headers["content-type"], headers["x-content-type-options"]) == ("application/octet-stream", "nosniff")
    assert headers["content-security-policy"].startswith("sandbox")


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ("../../etc/报告 1.txt", "报告 1.txt"),
        ("C:\\Users\\me\\a.txt", "a.txt"),
        ('a"; x="b.txt', 'a"; x="b.txt'),
        ("a\u202eb.txt", "ab.txt"),
        ("..", "file"),
        ("n" * 300 + ".txt", "n" * 196 + ".txt"),
    ],
)
async def test_a_name_stays_text(ada, sent, kept):
    _, file = await ada.try_upload(sent, "Hello")
    disposition = (await ada.get(f"{FILES}/{file['id']}/content")).headers["content-disposition"]
    assert (file["name"], disposition.count('"'), disposition.count(";"), disposition.isascii()) == (kept, 2, 2, True)


async def test_a_form_without_exactly_one_file_is_a_400_that_shows_how(ada):
    cut_off = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\nHel'
    as_form = {"content-type": "multipart/form-data; boundary=b"}
    for request in (
        {"json": {"file": "x"}},
        {"files": {"upload": ("a.txt", "x")}},
        {"files": {"file": (None, "x")}},
        {"files": [("file", ("a.txt", "x")), ("file", ("b.txt", "x"))]},
        {"content": cut_off, "headers": as_form},
        {"content": b"nonsense", "headers": as_form},
    ):
        answer = await ada.post(FILES, **request)
        assert (answer.status_code, "curl -F file=@" in answer.json()["detail"]) == (400, True), request
    assert (await ada.ok("GET", FILES))["files"] == []
    assert (await ada.post(FILES, data={"purpose": "user_data"}, files={"file": ("a.txt", "x")})).status_code == 201


async def test_past_either_limit_comes_a_413_before_the_body_is_read(start):
    gateway = await start(limits={"file_bytes": 50_000, "file_bytes_per_caller": 120_000, "body_bytes": 10_000})
    ada, port = gateway.client(), int(gateway.url.rpartition(":")[2])
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = "POST /api/files HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer token-ada\r\nContent-Length: 9000000000\r\n"
    writer.write(f"{head}Content-Type: multipart/form-data; boundary=b\r\n\r\n".encode())
    assert b" 413 " in await asyncio.wait_for(reader.readline(), 10)
    writer.close()

    assert (await ada.try_upload("a.txt", "x" * 50_001))[1]["error"] == "file too large"
    first, _ = [await ada.upload("a.txt", "x" * 50_000) for _ in range(2)]
    assert (await ada.try_upload("a.txt", "x" * 50_000))[1]["error"] == "storage full"
    await gateway.client("bob").upload("a.txt", "x" * 50_000)
    await ada.delete(f"{FILES}/{first}")
    statuses = [
        status for status, _ in await asyncio.gather(*(ada.try_upload("a.txt", "x" * 50_000) for _ in range(3)))
    ]
    assert sorted(statuses) == [201, 413, 413]
    assert "POST /api/files" in (await ada.post(RUNS, json={"message": "x" * 10_001})).json()["detail"]


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.pdf", lambda: documents.pdf("Secret", password="x"), "encrypted"),
        ("a.pdf", lambda: documents.pdf(None, None), "scanned"),
        ("a.pdf", lambda: documents.pdf("Text")[:300], "damaged"),
        ("a.pdf", lambda: documents.pdf(""), "empty"),
        ("a.docx", lambda: documents.docx("Text")[:2000], "damaged"),
        ("a.docx", documents.docx, "empty"),
        ("a.docx", documents.docx_bomb, "unpacks to more"),
        ("a.xlsx", lambda: b"a,b\n1,2\n", "is not what its name says"),
        ("a.png", lambda: b"Hello", "is not what its name says"),
        ("a.txt", bytes, "empty"),
        ("a.csv", lambda: "städte,a\n1,2".encode("cp1252"), "UTF-8"),
        ("a.csv", lambda: b'a,b\n1,"two\n3,4\n', "unclosed quote"),
    ],
)
async def test_a_document_that_cannot_be_read_is_refused_with_the_cause(ada, database, name, make, cause):
    status, refusal = await ada.try_upload(name, await asyncio.to_thread(make))
    assert (status, refusal["error"], cause in refusal["detail"]) == (400, "unreadable file", True), refusal
    assert stored_rows(database) == [0, 0, 0]


@pytest.mark.parametrize(("limit", "value"), [("file_seconds", 0.01), ("file_memory_bytes", 2**22)])
async def test_reading_is_stopped_by_its_limits(start, limit, value):
    status, refusal = await (await start(limits={limit: value})).client().try_upload("a.pdf", documents.pdf("Text"))
    assert (status, f"limits.{limit}" in refusal["detail"]) == (400, True)


# Files in.


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.pdf", lambda: documents.pdf("The rent is 4711")),
        ("a.docx", lambda: documents.docx("The rent is 4711")),
        ("a.xlsx", lambda: documents.xlsx(["item", "euros"], ["rent", 4711])),
        ("a.pptx", lambda: documents.pptx("The rent is 4711")),
        ("a.html", lambda: "<style>p{}</style><h1>The rent</h1><p>is 4711"),
        ("a.csv", lambda: "item,euros\nrent,4711\n"),
        ("notes", lambda: "The rent is 4711"),
    ],
)
async def test_a_small_file_goes_into_the_prompt(ada, model, name, make):
    call, outcome = await prompt_with(ada, model, name, await asyncio.to_thread(make))
    assert all(part in call.text for part in (f'<file name="{name}">', "rent", "4711"))
    assert (offered_in(call), outcome["warnings"]) == (["read_file", "search_files"], [])
    assert [file["name"] for file in outcome["files"]] == [name]


async def test_a_csv_as_spreadsheets_save_it_reads_the_same_as_a_clean_one(ada, model):
    clean = 'item,euros,note\nrent,4711,"due, late"\ntea,3,\n'
    saved = [
        "\ufeffitem;euros;note\r\nrent;4711;due, late\r\ntea;3;\r\n",
        "sep=;\nitem;euros;note\n;;\nrent;4711;due, late\n\ntea;3;\n;;\n",
        "Costs\t\t\n\nitem\teuros\tnote\nrent\t4711\tdue, late\ntea\t3\t\n",
    ]
    texts = [(await prompt_with(ada, model, "a.csv", each))[0].text for each in (clean, *saved)]
    assert '[Row 1] rent,4711,"due, late"' in texts[0]
    assert {text.replace("[Above the header] Costs\n", "") for text in texts} == {texts[0]}


@pytest.mark.databases
async def test_row_3000_of_a_csv_and_page_200_of_a_pdf_are_within_reach(ada, model):
    pages = [f"Clause {number}. " + "The parties agree. " * 90 for number in range(1, 200)]
    book = await asyncio.to_thread(documents.pdf, *pages, "Clause 200. The penalty is 4711.")
    files = [await ada.upload("orders.csv", TABLE), await ada.upload("contract.pdf", book)]
    reading = calls(
        "read_file", {"name": "orders.csv", "offset": 3000}, {"name": "Contract.pdf", "page": 200}, {"name": "x"}
    )
    model.script(dispatches(researcher="Read"), says("Done"))
    model.script(
        researcher=[reading, calls("search_files", {"query": "PENALTY"}, {"query": "town 4242"}), says("Read")]
    )
    assert (await (await ada.start("researcher", files=files)).outcome())["warnings"] == []

    first, second, third = model.calls_of("researcher")
    assert all(part in first.text for part in ("5000 rows", "200 pages"))
    assert len(first.text) < 3000
    row, page, missing = results_in(second)
    assert row.startswith("order,city,amount\n[Row 3000] 3000,town 3000,9000\n")
    assert page == "[Page 200]\nClause 200. The penalty is 4711.\n[End of the file.]"
    assert '"orders.csv", "contract.pdf"' in missing
    assert "[Page 200] Clause 200. The penalty" in results_in(third)[0]
    assert "offset 4242: [Row 4242]" in results_in(third)[1]


async def results_of(client, model, files, tool, *arguments):
    model.script(writer=[calls(tool, *arguments), says("Ok")])
    ids = [await client.upload(*each) for each in files.items()]
    await (await client.start("writer", strategy="sequential", files=ids)).outcome()
    return results_in(model.calls[-1])


async def test_rows_of_a_workbook_come_with_their_sheet_and_header(ada, model):
    years = {year: [["customer", year], *([f"c{n}x", n] for n in range(1, 1001))] for year in ("FY23", "FY24")}
    files = {"b.xlsx": documents.workbook(**years)}
    [found] = await results_of(ada, model, files, "search_files", {"query": "c700x"})
    assert "under the columns customer,FY24:\noffset 1703: [FY24, row 700] c700x,700" in found
    assert "1000 rows in FY23, 1000 rows in FY24" in model.calls[0].text
    [read] = await results_of(
        ada, model, files, "read_file", {"name": "b.xlsx", "sheet": "FY24", "row": 700.0, "page": 1}
    )
    assert read.startswith("customer,FY24\n[FY24, row 700] c700x,700\n")


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("The parties agree that this is the whole of it.\n" * 400 + "Penalty: 4711", "what is the penalty"),
        (
            "Termination and penalty ... 12\n" + "Filler.\n" * 2000 + "Penalty: 4711\nTermination: 30",
            "termination penalty",
        ),
        ("双方同意。\n" * 900 + "违约金的金额为4711元。", "违约金是多少"),
        ('{"pad":"' + "x" * 3981 + '","total":4711,"k":1}', "4711"),
    ],
    ids=["common words", "each word", "Chinese", "a long line"],
)
async def test_a_search_finds_what_is_asked_for(ada, model, text, query):
    assert "4711" in (await results_of(ada, model, {"a.txt": text}, "search_files", {"query": query}))[0]


async def test_on_a_small_window_paging_skips_no_row_and_many_files_fail_no_turn(start, model):
    ada = (await start(on_model={"context_tokens": 4096})).client()
    files = {f"{'A long name. ' * 14}{number}.txt": "Text" for number in range(12)} | {"o.csv": TABLE}
    [read] = await results_of(ada, model, files, "read_file", {"name": "o.csv"})
    assert f"from offset {read.count('[Row ') + 1} to" in read
    assert "earlier files, which search_files finds" in model.calls[0].text


async def test_a_call_has_each_image_once_and_no_more_than_fit_its_window(start, model):
    ada = (await start(on_model={"vision": True, "context_tokens": 8192})).client()
    files = {f"{number}.png": documents.png(number) for number in (1, 2, 3)}
    await results_of(ada, model, files, "read_file", {"name": "1.png"}, {"name": "3.png"})
    assert [len(set(images_in(call))) == len(images_in(call)) == 2 for call in model.calls] == [True, True]
    assert images_in(model.calls[0]) != images_in(model.calls[1])


async def test_a_run_whose_file_was_deleted_can_be_retried(ada, model):
    model.script(refuses(400), says("Done"))
    run = await ada.start("writer", files=[file_id := await ada.upload("a.txt", "x")])
    await run.outcome()
    await ada.delete(f"{FILES}/{file_id}")
    assert (await (await run.retry()).outcome())["warnings"] == ["a.txt has been deleted."]


async def test_pages_that_are_pictures_give_a_warning(ada, model):
    _, outcome = await prompt_with(ada, model, "a.pdf", documents.pdf("Text", None))
    assert "scanned" in outcome["warnings"][0]


async def test_a_file_belongs_to_its_conversation_and_to_no_other(gateway, ada, model):
    file_id = await ada.upload("a.txt", "The rent is 4711")
    model.script(says("One"), says("Two"), says("Three"))
    first = await ada.start("writer", files=[file_id])
    for run in (first, await ada.start(continues=first.id)):
        await run.outcome()
    await (await ada.start("writer")).outcome()
    assert ["4711" in call.text for call in model.calls] == [True, True, False]
    bob = gateway.client("bob")
    refusal = await bob.post(RUNS, json={"message": "Go", "agent_names": ["writer"], "files": [file_id]})
    assert (refusal.status_code, await bob.ok("POST", "/api/threads/search", {})) == (404, [])


async def test_a_file_that_is_deleted_under_a_run_fails_no_turn(ada, model):
    file_id, release = await ada.upload("a.txt", "The rent is 4711"), asyncio.Event()
    planning = dispatches(writer="Read")
    planning.steps.insert(0, release)
    model.script(planning, says("Done"), writer=says("It is gone"))
    run = await ada.start("writer", files=[file_id])
    await model.called("leader")
    await ada.delete(f"{FILES}/{file_id}")
    release.set()
    outcome = await run.outcome()
    assert (outcome["final"], "a.txt has been deleted" in model.calls[1].text) == ("Done", True)
    assert outcome["warnings"] == ["a.txt has been deleted."]


@pytest.mark.parametrize("vision", [True, False])
async def test_a_model_with_vision_gets_images_and_for_another_the_run_has_a_warning(start, model, vision):
    ada = (await start(on_model={"vision": vision}, **with_tools(writer=["shop"]))).client()
    model.script(writer=[uses(shop__chart={}), says("Seen")])
    run = await ada.start("writer", strategy="sequential", files=[await ada.upload("a.png", documents.png())])
    outcome = await run.outcome()
    url = f"data:image/png;base64,{base64.b64encode(documents.png()).decode()}"
    assert list(map(images_in, model.calls)) == ([[url], [url, url]] if vision else [[], []])
    assert len(outcome["warnings"]) == (0 if vision else 2)
    [chart] = outcome["artifacts"]
    assert (chart["name"], chart["agent"], await ada.download(chart)) == ("chart.png", "writer", documents.png())


async def test_a_model_that_refuses_an_image_answers_without_it(start, model):
    model.script(writer=refuses(400, "image_url is not supported"))
    call, outcome = await prompt_with(
        (await start(on_model={"vision": True})).client(), model, "a.png", documents.png()
    )
    assert (images_in(call), outcome["final"], "refused it" in outcome["warnings"][0]) == ([], "Read", True)


# Files out.


@pytest.mark.databases
async def test_an_agent_writes_a_file_that_its_teammates_read_and_the_user_downloads(start, model):
    ada = (await start(agents=WRITERS)).client()
    writes = [
        calls("write_file", {"name": name, "content": text})
        for name, text in (("a.pdf", "x"), ("../r.md", "Draft"), ("r.md", "# 报告"))
    ]
    model.script(
        dispatches(writer="Write"), dispatches(researcher="Check"), says("Done"), writer=[*writes, says("Written")]
    )
    model.script(researcher=[calls("read_file", {"name": "r.md"}), says("Checked")])
    outcome = await (await ada.start("researcher", "writer")).outcome()
    [report] = outcome["artifacts"]
    assert report == {"id": report["id"], "name": "r.md", "media_type": "text/markdown", "size": 8, "agent": "writer"}
    assert (await ada.download(report)).decode() == "# 报告"
    assert (await ada.ok("GET", FILES))["files"] == [{key: report[key] for key in ("id", "name", "media_type", "size")}]
    assert "only text" in results_in(model.calls_of("writer")[1])[0]
    assert results_in(model.calls_of("researcher")[1])[0].startswith("# 报告")
    assert "write_file" not in offered_in(model.calls_of("researcher")[0])


async def test_a_full_store_fails_no_turn_and_the_run_says_so(start, model):
    ada = (await start(agents=WRITERS, limits={"file_bytes_per_caller": 100})).client()
    model.script(writer=[calls("write_file", {"name": "r.md", "content": "Text"}), says("I could not")])
    outcome = await (await ada.start("writer", strategy="sequential")).outcome()
    assert (outcome["final"], outcome["artifacts"]) == ("I could not", [])
    assert "file_bytes_per_caller" in results_in(model.calls[1])[0]
    assert "file_bytes_per_caller" in outcome["warnings"][0]


async def test_a_created_agent_can_write_files(ada, model):
    created = await ada.ok("POST", "/api/agents", {"name": "scribe", "soul": "I am scribe.", "write_files": True})
    model.script(scribe=says("Ok"))
    await (await ada.start("scribe", strategy="sequential")).outcome()
    assert (created["write_files"], offered_in(model.calls[0])) == (True, ["write_file"])


async def test_router_turns_take_files_and_give_artifacts(start, model):
    ada = (await start(agents=WRITERS)).client()
    team = await ada.init("researcher", "writer")
    model.script(
        says("One"), says("Two"), writer=[calls("write_file", {"name": "r.md", "content": "Text"}), says("Ok")]
    )
    assert (await team.refusal(LEADER, files=["nothing"]))[0] == 404
    assert (await team.turn(LEADER, files=[await ada.upload("a.txt", "4711")])).last == {"status": []}
    [report] = (await team.turn("writer")).last["artifacts"]
    await team.turn(LEADER)
    assert (await ada.download(report), all("4711" in call.text for call in model.calls)) == (b"Text", True)
    assert '"r.md", by writer' in model.calls[-1].text
    for thread_id in team.threads.values():
        await ada.delete(f"/api/threads/{thread_id}")
    assert (await ada.ok("GET", FILES))["files"] == []


# When files go.


@pytest.mark.databases
async def test_deleting_a_conversation_deletes_the_files_that_no_other_has(ada, model, database):
    own, shared = await ada.upload("a.txt", "x"), await ada.upload("b.txt", "x")
    model.script(says("One"), writer=says("Two"))
    first = await (await ada.start("writer", files=[own, shared])).outcome()
    second = await ada.start("writer", strategy="sequential", files=[shared])
    await second.outcome()
    await ada.ok("DELETE", f"/api/multi-agent/conversations/{first['conversation_id']}")
    assert [file["id"] for file in (await ada.ok("GET", FILES))["files"]] == [shared]
    await ada.ok("DELETE", second.path)
    assert stored_rows(database) == [0, 0, 0]


@pytest.mark.databases
async def test_retention_spares_the_files_of_an_unfinished_run(start, model, database):
    ada = (await start(retention={"file_days": clock.LIMIT / 86_400})).client()
    model.script(dispatches(writer="Read"))
    run = await ada.start("writer", files=[needed := await ada.upload("a.txt", "x")], approve_plans=True)
    await ada.upload("b.txt", "x")

    async def only(*ids):
        return tuple(file["id"] for file in (await ada.ok("GET", FILES))["files"]) == ids

    await run.waiting()
    clock.advance(clock.LIMIT)
    await eventually(lambda: only(needed))
    await run.cancel()
    clock.advance(clock.LIMIT)
    await eventually(lambda: asyncio.to_thread(lambda: stored_rows(database) == [0, 0, 0]))


async def test_forget_deletes_a_callers_files(gateway, ada, database):
    await ada.upload("a.txt", "x")
    await gateway.client("bob").upload("b.txt", "x")
    done = await run_muster("forget", "token:ada", "--yes")
    assert ("files: 1" in done.stdout, stored_rows(database)) == (True, [1, 2, 0])


# On a remote upstream.


@pytest.mark.contract("deerflow")
async def test_on_deerflow_an_uploaded_file_is_read_and_a_presented_file_is_downloaded(ada, model):
    files = [await ada.upload("合同 1.pdf", documents.pdf("The rent is 4711")), await ada.upload("a.csv", "a;b\n1;2\n")]
    output = "/mnt/user-data/outputs/报告 #1.html"

    def reads(*names):
        return calls(
            "read_file", *({"description": "Read", "path": f"/mnt/user-data/uploads/{name}"} for name in names)
        )

    writing = calls("write_file", {"description": "Write", "path": output, "content": "<p>4711</p>"})
    model.script(dispatches_in_text(writer="Write"), reads("报告 #1.html"), says("Done"))
    model.script(
        writer=[reads("合同 1.md", "a.csv"), writing, calls("present_files", {"filepaths": [output]}), says("Ok")]
    )
    outcome = await (await ada.start("writer", files=files)).outcome()

    first, second, *_ = model.calls_of("writer")
    assert "/mnt/user-data/uploads/合同 1.pdf" in first.text
    assert ["4711" in results_in(second)[0], "1;2" in results_in(second)[1]] == [True, True]
    [report] = outcome["artifacts"]
    assert (report["name"], report["agent"], await ada.download(report)) == ("报告 #1.html", "writer", b"<p>4711</p>")
    assert ("4711" in results_in(model.calls[-1])[0], outcome["warnings"]) == (True, [])


@pytest.mark.contract("langgraph", "aegra")
async def test_on_a_langgraph_server_a_short_text_is_given_once_and_a_long_one_is_a_warning(ada, model):
    files = [await ada.upload("a.txt", "The rent is 4711"), await ada.upload("orders.csv", TABLE)]
    model.script(dispatches_in_text(writer="Read"), says("Done"), writer=says("Read"))
    outcome = await (await ada.start("writer", files=files)).outcome()
    assert [call.text.count("4711") for call in model.calls] == [1, 1, 1]
    assert [("orders.csv" in warning) for warning in outcome["warnings"]] == [True, True]
