import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.loose_json import read_values
from muster.validation import read_json

TEXT = st.text("a u\\n\"'“”,:]}/\n\t\0文😀", max_size=8)
SCALARS = st.none() | st.booleans() | st.integers(-99, 99) | st.floats(allow_nan=False, allow_infinity=False) | TEXT
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=5)
CONTAINERS = st.lists(VALUES, max_size=3) | st.dictionaries(TEXT, VALUES, max_size=3)
PIECES = [*"[]{}\"'“”,，:：\\ \n1-.e", "a", "true", "None", "//", "\\u", "\\ud800", "\ud800", '"a":', "1e999"]


@pytest.mark.fuzz
@given(CONTAINERS, st.booleans(), st.sampled_from([None, 2]))
def test_strict_json_is_read_as_it_is_and_to_its_end(value, escaped, indent):
    written = json.dumps(value, ensure_ascii=escaped, indent=indent)
    assert read_values(f"Here: {written} Done.", 6) == ([value], 6 + len(written))


@pytest.mark.fuzz
@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.text("ab ", max_size=3)), max_size=3), st.integers(1, 99))
def test_a_list_that_is_cut_off_is_never_read_in_part(entries, kept):
    whole = json.dumps({"tasks": entries})
    with pytest.raises(ValueError, match="whole"):
        read_values(whole[: min(kept, len(whole) - 2)], 0)


@pytest.mark.fuzz
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["", "[", '{"a":']))
def test_any_text_is_refused_or_gives_values_that_can_be_stored(text, opening):
    values = []
    with suppress(ValueError):
        values, _ = read_values(opening + text, 0)
    assert read_json(json.dumps(values)) == values


@pytest.mark.parametrize("text", ["[" * 10**6, "[" * 5000 + "]" * 5000, '["' + "\\" * 10**6], ids=len)
def test_what_is_too_deep_or_never_ends_is_refused(text):
    with pytest.raises(ValueError, match=r"whole|depth"):
        read_values(text, 0)
