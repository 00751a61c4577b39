import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster import sse


@given(st.lists(st.text(), max_size=5), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 20))
def test_any_text_comes_back_as_one_frame_however_the_stream_is_cut(texts, line_end, size):
    stream = b"".join(b": heartbeat\n\n" + sse.encode("messages", text) for text in texts).replace(b"\n", line_end)
    reader = sse.FrameReader(10_000)
    frames = [frame for at in range(0, len(stream), size) for frame in reader.feed(stream[at : at + size])]
    events = [event for event in map(sse.parse, frames) if event]
    assert [(event.name, json.loads(event.data)) for event in events] == [("messages", text) for text in texts]


def test_data_lines_join_and_need_no_space():
    assert sse.parse(b"id: 1\ndata:a\ndata: b") == ("", b"a\nb")


def test_an_endless_line_is_refused():
    reader = sse.FrameReader(10)
    reader.feed(b"data: 1234")
    with pytest.raises(sse.FrameTooLarge):
        reader.feed(b"5")
