"""Whether the break between two rows looks like a terminal's cut, or like the end of a line."""

import re
from collections.abc import Iterable
from functools import lru_cache

from ringdoctor.parse.lines import DIGITS_TO_ZERO
from ringdoctor.text import plain

# Two rows that start alike for this long, digits aside, are two lines with one prefix.
_ALIKE_CHARS = 7

# What starts a line of a log, a traceback or a stack dump, and is rare in the middle of one.
_LINE_START = re.compile(
    r"""(?x)
      \[ [ ]? [\w:.,<> -]+ (?: [\]|] | $ ) | \{ [ ]? " | [│╭╰]
    | \d{4} [-/] \d\d [-/] \d\d | \d\d : \d\d : \d\d | [A-Z][a-z]{2} [ ]+ \d+ [ ] \d\d :
    | (?: DEBUG | INFO | WARN | ERROR | CRITICAL ) | Traceback[ ] | During[ ]hand | The[ ]above[ ]
    | Exception[ ](?:in|Type) | Thread[ ]\w | Process[ ]\d | libc\+\+abi | terminate[ ]call
    | (?: zsh | bash | make | ssh ) : | \S+ @ \S+ (?: [ ] \S+ [ ] | : \S* ) [%$\#]
    | [ ]+ File [ ] " | [ ]{2,} [A-Za-z.] | [ ]{4} | \t
    | [ +!:|]{3,} \d+ [ ] | \#\d+ [ ] | \d+ [ ]{2,} \w
    | -\[ | -{8} | ={8}
    """
)
# Within a line, a space would come before a quotation or a sentence.
_NEW_PHRASE = re.compile(r'[a-z]\n"\w|[a-z)]\n[A-Z][a-z]+ [a-z]+ [a-z]')
_EXCEPTION = re.compile(r"(?:[a-z_]+\.)*[A-Z]\w*(?:Error|Exception|Interrupt|Exit)\b")
# After these the line goes on, whatever follows.
_UNFINISHED = (", ", "Error: ", "Exception: ")
_INDENTATION = " +!:|"
# An exception's name starts a line, unless half of it or of a sentence comes before.
_BEFORE_A_NAME = re.compile(r"(?:\b[A-Z][A-Za-z]*|[a-z]\.[a-z_]*|[a-z:|\]] |\()(?<!Error)$")
_MID_WORD = re.compile(r"[\w./:-]\n[a-z_]|[A-Za-z]\n[\w.,:;)\]'\"]|[\w,:] \n[\w(]|\w\n \w")
_SMALL_NUMBER = re.compile(r"[ =]-?\d{1,3}$")
_REST_OF_A_NUMBER = re.compile(r"\d+(?:[^\w ].*| \(.*| *)")


def goes_on(line_start: str, above: str, row: str) -> bool:
    """`above` is as wide as the terminal, and `line_start` is the first row of its line."""
    if "\x1b" in above or "\x1b" in row:
        line_start, above, row = plain(line_start), plain(above), plain(row)
    if above.endswith(_UNFINISHED) or not above.strip(_INDENTATION):
        return True
    if _NEW_PHRASE.match(f"{above[-1:]}\n{row[:40]}"):
        return False
    if _EXCEPTION.match(row):
        return _BEFORE_A_NAME.search(above) is not None
    return not (
        _start_alike(line_start[:_ALIKE_CHARS], row[:_ALIKE_CHARS]) or _LINE_START.match(row)
    )


@lru_cache(maxsize=1024)
def _start_alike(one: str, other: str) -> bool:
    return one.translate(DIGITS_TO_ZERO) == other.translate(DIGITS_TO_ZERO)


def signs_of_cutting(breaks: Iterable[tuple[str, str]]) -> int:
    """How many different breaks fall within a phrase. Those of a table are all alike."""
    edges = {f"{above[-4:]}\n{row[:4]}" for above, row in breaks}
    return len({edge.translate(DIGITS_TO_ZERO) for edge in edges if _MID_WORD.search(edge)})


def joins_numbers(above: str, row: str) -> bool:
    """`errno 1` above `4 ranks` is not errno 14, and above `loss` it is still errno 1."""
    is_number = row[0].isalnum() and _SMALL_NUMBER.search(above[-6:])
    return bool(is_number) and not _REST_OF_A_NUMBER.fullmatch(row)
