"""What stack dumps suggest by themselves. One moment never proves a hang."""

from collections.abc import Iterator, Sequence

from ringdoctor.facts.texts import Text
from ringdoctor.knowledge.frames import RING_OPS, Doing
from ringdoctor.parse.stacks import Dump
from ringdoctor.report.model import Finding
from ringdoctor.rules.common import finding, grouped, odd_ones, quote
from ringdoctor.text import listing

_CONFIRM = (
    "To confirm it, run `ringdoctor diagnose --hostfile HOSTFILE` while the job hangs: that "
    "reads every rank's byte counters over time."
)
_UNDECIDED = "hang-undecided"
# The first that a dump shows names its class. Each with whether that rank is the suspect.
_SUSPICIONS = (
    (
        Doing.FENCE_SPIN,
        "fence-deadlock",
        True,
        "A stream thread spins in Fence::wait. A deadlock looks like this, but so does a healthy "
        "rank whose GPU is busy",
    ),
    (
        Doing.JACCL_POLL,
        "jaccl-peer-lost",
        False,
        "A rank polls JACCL for a peer's data. If it stays there, that peer is gone or elsewhere",
    ),
    (
        Doing.CUDA_WAIT,
        "cuda-event-hang",
        True,
        "A rank waits for a CUDA event. A stuck event looks like this, but so does any CUDA rank "
        "that waits for a peer",
    ),
    (Doing.JACCL_INIT, "jaccl-connect-failed", False, "A rank is still joining its JACCL group"),
    (Doing.ACCEPTING, "ring-init-stuck", False, "A rank waits for its neighbour to connect"),
    (Doing.DIALLING, "ring-init-stuck", False, "A rank is still dialling the next one"),
    (
        Doing.SYNCHRONIZE,
        "swallowed-exception",
        True,
        "A rank waits in synchronize under eval, as one does after an exception in a collective",
    ),
)


def read_dumps(texts: Sequence[Text]) -> Iterator[Finding]:
    dumps = [(text, dump) for text in texts for dump in text.dumps if dump.is_mlx]
    found = [_suspicion(text, dump) for text, dump in dumps]
    named = [one for one in found if one.id != _UNDECIDED]
    # Ranks that wait in a collective are the echo of one that is stuck in another way.
    yield from named or list(_compared(dumps)) or found


def _suspicion(text: Text, dump: Dump) -> Finding:
    id, suspect, summary = _UNDECIDED, False, _inconclusive(dump)
    threads = dump.find(*RING_OPS) or dump.find(Doing.EVAL_WAIT, Doing.FENCE_SLOW)
    for doing, its_id, its_suspect, its_summary in _SUSPICIONS:
        # A socket worker at work shows that the rank is waiting for a peer.
        waits_for_peer = doing in (Doing.CUDA_WAIT, Doing.FENCE_SPIN) and dump.polling_workers
        if dump.find(doing) and not waits_for_peer:
            id, suspect, summary, threads = its_id, its_suspect, its_summary, dump.find(doing)
            break
    else:
        if dump.whole and dump.find(*RING_OPS) and (dump.workers % 2 or not dump.workers):
            id, suspect = "ring-abandoned-promises", True
            summary = "A rank waits in a collective, but one of its socket workers is gone"
    frames = [f for t in threads[:1] for f in t.frames if "mlx::" in f or "jaccl::" in f]
    return finding(
        id,
        summary,
        "warning",
        "possible",
        hosts=[text.host] if suspect else (),
        ranks=[text.rank] if suspect else (),
        evidence=[quote(text.host, text.name, frame) for frame in frames[-1:]],
        fix=_CONFIRM,
    )


def _inconclusive(dump: Dump) -> str:
    if dump.call or dump.polling_workers:
        return f"A rank waits for a peer in {dump.call or 'the ring'}, so look at the other ranks"
    if dump.find(Doing.FENCE_SLOW):
        return "A rank waits for its own GPU, without fast synch, as healthy ranks do"
    if dump.find(Doing.EVAL_WAIT):
        return "A rank waits in eval, as healthy and hung ranks both do"
    return "A rank is in no collective"


def _compared(dumps: Sequence[tuple[Text, Dump]]) -> Iterator[Finding]:
    calls = {n: dump.call for n, (_, dump) in enumerate(dumps) if dump.call or dump.whole}
    groups = grouped(calls)
    if len(groups) < 2:
        return
    if "" in groups:
        id, summary, odd = "straggler", "A rank is in no collective while others wait", groups[""]
    else:
        id, odd = "collective-mismatch", odd_ones(calls)
        summary = f"Ranks are in different calls ({listing(groups)}), as a pipeline's are by right"
    texts = [dumps[n][0] for n in odd] if len(odd) < len(calls) else []
    yield finding(
        id,
        summary,
        "warning",
        "possible",
        hosts=(text.host for text in texts),
        ranks=(text.rank for text in texts),
        evidence=(
            quote(text.host, text.name, f"{dump.call or 'no collective'} {dump.python_line}")
            for text, dump in dumps
        ),
        fix=_CONFIRM,
    )
