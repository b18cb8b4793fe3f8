"""The job that the watched command started, apart from any others on its nodes."""

import time
from collections.abc import Callable

from ringdoctor.checks.launcher import left_behind, orphans_of
from ringdoctor.examine.polling import Poller
from ringdoctor.facts.facts import Facts
from ringdoctor.hang.policy import has_failed
from ringdoctor.remote.fleet import Fleet
from ringdoctor.report.model import Finding
from ringdoctor.text import listing
from ringdoctor.watching.stopping import Hang
from ringdoctor.watching.ties import Ties
from ringdoctor.watching.wrapped import Wrapped

# Ranks follow their launcher by a moment, as their connections close.
_SETTLE_S = 2.0
_SETTLE_POLL_S = 0.25


class OwnJob:
    def __init__(
        self, wrapped: Wrapped, fleet: Fleet, poller: Poller, tell: Callable[[str], None]
    ) -> None:
        self._wrapped = wrapped
        self._evidence = fleet.evidence
        self._poller = poller
        self._tell = tell
        self._ties = Ties(fleet, wrapped.pid, wrapped.started_s)
        self._strangers: set[tuple[str, int]] = set()
        self._told = False

    @property
    def is_known(self) -> bool:
        """If not, as with `ssh head mlx.launch …`, any new job is watched, and none is ended."""
        return self._ties.count > 0 or not self._ties.reaches_out

    def poll(self) -> Facts:
        facts = self._poller.poll(keep_searching=not self.is_known)
        if changes := self._ties.update(facts):
            self._evidence.captures.extend(changes)
            facts = self._poller.reconsider()
        self._note_strangers(facts)
        return facts

    def settle(self) -> Facts:
        """Once the command has ended."""
        deadline_s = time.monotonic() + _SETTLE_S
        while orphans_of(facts := self.poll()) and time.monotonic() < deadline_s:
            time.sleep(_SETTLE_POLL_S)
        return facts

    def tell_of_orphans(self, facts: Facts) -> None:
        """For when no report follows."""
        if orphans := orphans_of(facts):
            found = left_behind(orphans)
            self._tell(f"{found.summary}. To end what is left:\n{found.fix}")

    def hang(self, examined: Facts, cause: Finding, stall_seconds: float) -> Hang:
        still = [job for job in examined.jobs if job.live and not job.moved]
        jobs = [job for job in still if has_failed(job, examined, stall_seconds)] or still
        ranks = [rank for job in jobs for rank in job.live]
        # The report and the hook have taken time, in which it may have gone on.
        moving = {r.key for j in self.poll().jobs if j.moved for r in j.live}
        # A script may have run other jobs before, and then a fatal line may be theirs.
        is_first = self._ties.count <= sum(len(job.ranks) for job in jobs)
        return Hang(
            cause,
            min((job.stall_s for job in jobs), default=0.0),
            is_ours=all(rank.key in examined.ranks_with_ours for rank in ranks),
            moved=not ranks or any(rank.key in moving for rank in ranks),
            fast_synch=any(rank.fast_synch for job in examined.jobs for rank in job.live),
            # One that was never seen may only be slow to start.
            lost_a_rank=any(job.gone and len(job.live) < len(job.ranks) for job in jobs),
            said_so=is_first and self._wrapped.parsed_log().has(cause.id),
        )

    def _note_strangers(self, facts: Facts) -> None:
        """While the command has no job of its own, its user may think that we watch that one."""
        idle = self.is_known and not any(job.live for job in facts.jobs)
        ranks = [r for job in facts.all_jobs if idle and job.is_distributed for r in job.live]
        before = self._strangers
        self._strangers = {r.key for r in ranks if self._ties.is_new(r)}
        # At first sight the proof may still be on its way.
        if not self._told and before & self._strangers:
            self._told = True
            hosts = listing(sorted(host for host, _ in self._strangers))
            news = f"a job on {hosts} is not watched: nothing shows that this command started it"
            self._evidence.skip("other-jobs", news)
            self._tell(news)
