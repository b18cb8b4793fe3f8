import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringdoctor.text import byte_size, clip, counted, last_line, listing, plain, rank_listing
from tests.parse.support import seeded


@seeded(100)
@given(st.text(st.sampled_from("\x1b[]0;m\x07\r\n\x9b\u202e\ud800a") | st.characters()))
def test_plain_text_holds_nothing_that_a_terminal_obeys(text):
    odd = {c for c in plain(text) if unicodedata.category(c) in ("Cc", "Cs") or c == "\u202e"}
    assert odd <= {"\n", "\t"}


def test_plain_drops_whole_escape_sequences():
    assert plain("\x1b]0;title\x07\x1b[1;31mred\x1b(B\x1b[m\r\n5%\r9%") == "red\n5%\n9%"


@pytest.mark.parametrize(
    ("worded", "expected"),
    [
        (listing([]), ""),
        (listing("aab"), "a and b"),
        (listing(range(1000)), "0, 1, 2, 3, 4 and 995 more"),
        (rank_listing([2, 2]), "rank 2"),
        (rank_listing([7, 0, 1, 2, 4, 5]), "ranks 0-2, 4, 5 and 7"),
        (counted(1, "node"), "1 node"),
        (counted(1024, "node"), "1,024 nodes"),
        (byte_size(1536), "1.5 KiB"),
        (byte_size(16 << 30), "16 GiB"),
        (clip("abcdef", 4), "abc…"),
        (last_line("first\r\n\x1b[31msecond\n\n"), "second"),
    ],
)
def test_wording(worded, expected):
    assert worded == expected
