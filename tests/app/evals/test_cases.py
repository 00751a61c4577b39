"""Files of cases, as people save them."""

import json

import pytest

from tests.support.evals import MOCKS
from tests.support.processes import run_muster

CSV = 'question,expected\n"Café, ""two""\nlines",007\nIs it?,no\n'
JSONL = '{"question": "Café, \\"two\\"\\nlines", "answer": "007"}\n{"Input": "Is it?", "Target": "no"}'
YAML = '- question: |\n    Café, "two"\n    lines\n  expected: 007\n- {Question: "Is it?", expected: no}\n'
SAVED = {
    "clean.csv": CSV.encode(),
    "excel.CSV": ' Question ;EXPECTED;\r\n;;\r\n"Café, ""two""\r\nlines";007;\r\n\r\nIs it?; no\r\n'.encode(
        "utf-8-sig"
    ),
    "named.csv": b"sep=,\n" + CSV.encode(),
    "unicode.tsv": 'question\texpected\n"Café, ""two""\nlines"\t007\nIs it?\tno'.encode("utf-16"),
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "list.yaml": YAML.encode(),
    "keyed.yml": f"cases:\n{YAML}".replace("\n", "\r\n").encode("utf-8-sig"),
}


def evaluate_file(name):
    return run_muster("eval", name, "agent=researcher", "agent=writer", "--json")


@pytest.mark.parametrize("name", SAVED)
async def test_each_form_gives_the_same_cases(configure, home, name):
    configure(agents=MOCKS)
    (home / name).write_bytes(SAVED[name])
    runs = json.loads((await evaluate_file(name)).stdout)["runs"][::2]
    read = [(run["case"], run["answer"], run["expected"]) for run in runs]
    assert read == [("1", 'Café, "two"\nlines', ["007"]), ("2", "Is it?", ["no"])]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.jsonl", JSONL + '\n\n{"question": \n[1]', ["line 4: this is not JSON", "line 5: a case must have named"]),
        (
            "a.jsonl",
            '{"question": "\\ud800"}\n{"text": "x"}',
            ["line 1: this is not JSON", "line 2: there is no question"],
        ),
        ("a.jsonl", '{"question": "x", "files": ["none.txt"]}', ["line 1: files: none.txt: No such file"]),
        ("a.csv", CSV + "How many?,1,234\n", ["line 5: there are 3 cells, and the header has 2"]),
        ("a.csv", CSV + '"Open,1\nMore,2\n', ["line 5: unexpected end of data"]),
        ("a.csv", CSV + "No answer\n", ["line 5: there is no expected answer"]),
        ("a.csv", "My cases\n" + CSV, ["line 1: the header has no question"]),
        ("a.csv", "question;expected\nHow many?;1,234", ["line 2: 1,234 may be 1234 or 1.234"]),
        ("a.csv", "question,expected\na,1\nb,2\nc,three", ["line 4: the expected answer 'three' is no number"]),
        ("a.csv", "id,question,expected\nx,a,1\nx,b,2", ["line 3: the id 'x' is also that of a.csv: line 2"]),
        ("a.csv", CSV.encode("cp1252"), ["line 2: this is not UTF-8"]),
        ("a.csv", "question,expected\n", ["there are no cases"]),
        ("a.yaml", YAML + "- question: x\n  history: [{role: robot}]", ["line 6: history[0].role"]),
        ("a.yaml", YAML + "- question: a: b", ["line 6: mapping values are not allowed"]),
        ("a.yaml", "- &a {question: x, expected: &b [*b]}", ["this is nested too deeply"]),
        ("a.xlsx", "", ["the name of a cases file must end in"]),
    ],
)
async def test_a_bad_row_is_named_by_its_line_before_any_call(configure, home, name, content, said):
    configure()
    (home / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    done = await evaluate_file(name)
    assert (done.code, [each for each in said if f"{name}: {each}" not in done.stderr]) == (2, []), done.stderr
