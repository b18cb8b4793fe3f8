"""Searching a log without regard to case, and quoting what was found."""

import re

from ringdoctor.text import clip

# Unlike lower(), this keeps every offset. It also straightens a curly apostrophe.
ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ\u2019", "abcdefghijklmnopqrstuvwxyz'")
# For comparing lines that differ only in their times and counters.
DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)


def line_of(text: str, match: re.Match[str]) -> str:
    before = text[max(match.start() - 160, 0) : match.start()].rpartition("\n")[2]
    after = text[match.end() : match.end() + 160].partition("\n")[0]
    return clip(" ".join(f"{before}{text[match.start() : match.end()]}{after}".split()), 400)
