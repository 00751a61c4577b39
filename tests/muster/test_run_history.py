from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from muster import RunHistory


def indexes(records):
    return [record["index"] for record in records]


def test_records_are_numbered_across_reopening_in_a_private_file(home):
    file = home / "new/history.jsonl"
    stored = RunHistory(file).append({"final": "文\u2028\ud800"})
    assert (file.stat().st_mode & 0o777, "文" in file.read_text(encoding="utf-8")) == (0o600, True)
    assert datetime.fromisoformat(stored["timestamp"]).tzinfo
    history = RunHistory(str(file))
    history.append({})
    assert (indexes(history.recent()), history.recent(2)[1], len(history)) == ([2, 1], stored, 2)
    history.clear()
    assert (len(history), history.recent(), history.append({})["index"]) == (0, [], 1)


def test_corrupt_and_torn_lines_cost_no_other_record(home):
    (home / "h").write_bytes(b'\xef\xbb\xbf{"index": 7}\r\n[]\n\xff\n\n{"index": 8, "fin')
    history = RunHistory(home / "h")
    history.append({})
    assert (indexes(history.recent()), len(history)) == ([8, 7], 2)


def test_a_file_that_is_rotated_away_is_begun_anew_and_the_numbers_go_on(home):
    history = RunHistory(home / "h")
    history.append({})
    (home / "h").rename(home / "h.1")
    history.append({})
    assert (indexes(history.recent()), (home / "h").stat().st_mode & 0o777) == ([2], 0o600)


def test_threads_share_a_long_history(home):
    history = RunHistory(home / "h")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda size: history.append({"final": "x" * size * 2000}), range(50)))
    assert indexes(history.recent(99)) == list(range(50, 0, -1))
    assert len(history.recent()) == 20
