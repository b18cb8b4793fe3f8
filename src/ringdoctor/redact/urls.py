"""Pseudonyms for the parts of a URL that may be private: login, host, path and query."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ringdoctor.redact.edits import Edit

# JSON may escape a slash. No part but the query runs past the next `://`, so time stays linear.
_SLASHES = r":\\?/\\?/"
_URL = re.compile(
    rf"""{_SLASHES}
    (?: (?P<login> [^\s/"<>\\?\#]+
        # A password that was not percent-encoded, which no port could be.
        | [^\s/:"<>\\\[]* : (?!\d+\b) (?: (?!{_SLASHES}) (?: [^\s"<>\\@] | \\/ ) )* ) @ )?
    (?P<host> \[ \w* : [\w:.%]* \] | [\w.-]* )
    (?: (?!{_SLASHES}) [^\s"'<>\\?\#/] )*
    (?: \\?/ (?P<path> (?: (?!{_SLASHES}) (?: [^\s"'<>\\?\#] | \\/ ) )* ) )?
    (?: [?\#] (?P<query> (?: [^\s"<>\\] | \\[/u] )+ ) )?
    """,
    re.VERBOSE,
)
_PUBLIC_HOST = re.compile(
    r"(?i)(?:(?:www|api|docs|files|raw|cdn-lfs|developer|support)\.)?"
    r"(?:huggingface\.co|hf\.co|github\.com|githubusercontent\.com|pypi\.org|pythonhosted\.org"
    r"|python\.org|apple\.com|nvidia\.com|open-mpi\.org|gnu\.org)|ml-explore\.github\.io"
    r"|localhost|127\.0\.0\.1|\[::1\]"
)
_LONGEST_HOST = 253
# What a sentence, a bracket or a quote may put after a URL.
_CLOSING = ".,;:)]}'`"


def private_hosts(text: str) -> Iterator[tuple[str, int]]:
    """Each with its offset."""
    for match in _URL.finditer(text):
        host = match["host"].rstrip(".-")[:_LONGEST_HOST]
        if host and not _PUBLIC_HOST.fullmatch(host):
            yield host, match.start("host")


class Urls:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def edits(self, text: str) -> Iterator[Edit]:
        for match in _URL.finditer(text):
            parts = {"login": match["login"], "query": (match["query"] or "").rstrip(_CLOSING)}
            # A webhook's path is its password. A file's path is redacted as any other is.
            if match["host"] and not _PUBLIC_HOST.fullmatch(match["host"]):
                parts["path"] = (match["path"] or "").rstrip(_CLOSING)
            for kind, part in parts.items():
                if part:
                    number = self._numbers[kind].setdefault(part, len(self._numbers[kind]) + 1)
                    yield Edit(match.start(kind), match.start(kind) + len(part), f"{kind}-{number}")
