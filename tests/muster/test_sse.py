import json
from codecs import BOM_UTF8

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster import sse

TEXT = st.text("a :\n\r\0\u2028\ufeff文", max_size=8) | st.just("\n\nevent: end\ndata: forged\n\n")
NOISE = st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"data:", b"event:", b":", b" ", b"a", b"\xff"])).map(b"".join)


def events_in(stream, size):
    reader = sse.FrameReader(10_000)
    frames = [frame for at in range(0, len(stream), size) for frame in reader.feed(stream[at : at + size])]
    return [event for event in map(sse.parse, frames) if event]


@pytest.mark.fuzz
@given(st.lists(TEXT, max_size=5), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 20), st.booleans())
def test_any_text_comes_back_as_one_frame_however_the_stream_is_cut(texts, line_end, size, has_mark):
    stream = b"".join(sse.encode("messages", text) + b": heartbeat\n\n" for text in texts).replace(b"\n", line_end)
    events = events_in(BOM_UTF8 * has_mark + stream, size)
    assert [(event.name, json.loads(event.data)) for event in events] == [("messages", text) for text in texts]


@pytest.mark.fuzz
@given(NOISE, st.integers(1, 5))
def test_cutting_any_bytes_changes_no_event(stream, size):
    assert events_in(stream, size) == events_in(stream, 10_000)


def test_data_lines_join_and_need_no_space():
    assert sse.parse(b"id: 1\ndata:a\ndata: b") == ("", b"a\nb")


def test_an_endless_line_is_refused():
    reader = sse.FrameReader(10)
    reader.feed(b"data: 1234")
    with pytest.raises(sse.FrameTooLarge):
        reader.feed(b"5")
