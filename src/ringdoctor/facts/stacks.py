"""A rank's sampled stacks."""

from ringdoctor.facts.captures import Captures
from ringdoctor.facts.ranks import Rank
from ringdoctor.parse.stacks import parse_dumps


def attach_stacks(rank: Rank, captures: Captures) -> None:
    key = str(rank.process.pid)
    for source in ("py-spy", "stacks"):
        capture = captures.get(rank.host, source, key)
        for dump in parse_dumps(capture.text)[:1] if capture else ():
            rank.python_line = dump.python_line or rank.python_line
            rank.dump = dump if source == "stacks" else None
