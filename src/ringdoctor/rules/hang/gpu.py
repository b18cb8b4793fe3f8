"""Ranks that wait for their own GPU. Only time tells these from a long computation."""

from ringdoctor.facts.gpu import HELD
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.knowledge.frames import Doing
from ringdoctor.report.model import Finding
from ringdoctor.rules.common import quote
from ringdoctor.rules.hang.case import Case, agreeing, socket_quotes


def _gpu_is_idle(case: Case, rank: Rank) -> bool:
    gauge = case.facts.gpus[rank.host].gauge
    return gauge.frequency_mhz == 0 or gauge.utilisation_percent == 0


def _waits_unseen(case: Case, rank: Rank) -> bool:
    """In one form of the deadlock no CPU thread spins, and only the GPU does."""
    gpu = case.facts.gpus[rank.host]
    long_enough = case.severity(computing=gpu.state != HELD) == "error"
    on_mac = case.facts.nodes[rank.host].is_mac
    return on_mac and bool(rank.fast_synch) and gpu.saturated and long_enough


def fence_deadlock(case: Case) -> Finding | None:
    job = case.job
    spinning = job.doing(Activity.FENCE)
    ranks = spinning or [r for r in job.doing(Activity.GPU_WAIT) if _waits_unseen(case, r)]
    if not ranks or not (job.is_stalled or job.quiet_s is None):
        return None
    severity = case.severity()
    what = "spun in Fence::wait" if spinning else "waited for a spinning GPU under fast synch"
    doubt = ". A long GPU step looks the same" if severity == "warning" else ""
    # Our own probe's steps are short, and an idle GPU is in no step at all.
    certain = spinning and (job.known_stall_s or all(_gpu_is_idle(case, r) for r in ranks))
    return case.verdict(
        "fence-deadlock",
        f"{agreeing(ranks, 'has', 'have')} {what}{case.for_how_long} with nothing sent{doubt}",
        ranks,
        severity,
        "possible" if severity == "warning" else "confirmed" if certain else "likely",
        (
            quote(
                r.host, "sample", "a stream thread is in Fence::wait; no socket worker has a task"
            )
            for r in spinning
        ),
    )


def cuda_event(case: Case) -> Finding | None:
    job = case.job
    ranks = [
        rank
        for rank in job.doing(Activity.GPU_WAIT)
        if (rank.dump.find(Doing.CUDA_WAIT) if rank.dump else rank.process.maps_cuda)
    ]
    if not ranks or not (job.is_stalled or job.quiet_s is None):
        return None
    busy = any(case.facts.gpus[rank.host].saturated for rank in ranks)
    severity = case.severity(computing=busy)
    doubt = ". A long GPU step looks the same" if severity == "warning" else ""
    return case.verdict(
        "cuda-event-hang",
        f"{agreeing(ranks, 'has', 'have')} waited for a CUDA event{case.for_how_long}, and for no "
        f"peer{doubt}",
        ranks,
        severity,
        "likely" if severity == "error" else "possible",
        socket_quotes(ranks[:2]),
    )
