"""A rank's sampled stacks."""

from ringdoctor.facts.captures import Captures
from ringdoctor.facts.ranks import Rank
from ringdoctor.parse.stacks import Dump, parse_dumps


def attach_stacks(rank: Rank, captures: Captures) -> None:
    native, python = (_dump(rank, captures, source) for source in ("stacks", "py-spy"))
    rank.dump = native.with_python_of(python) if native and python else native
    lines = (dump.python_line for dump in (rank.dump, python) if dump)
    rank.python_line = next(filter(None, lines), "")


def _dump(rank: Rank, captures: Captures, source: str) -> Dump | None:
    capture = captures.get(rank.host, source, str(rank.process.pid))
    # A sampler that was cut short leaves out threads, which would pass for lost workers.
    dumps = parse_dumps(capture.text) if capture and capture.status == 0 else []
    return dumps[0] if dumps else None
