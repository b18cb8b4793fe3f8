"""What a job as a whole is doing."""

import math
from dataclasses import dataclass
from functools import cached_property

from ringdoctor.evidence import NO_HOST
from ringdoctor.facts.members import Members
from ringdoctor.facts.ranks import LEFT, RIGHT, Activity, End, Rank
from ringdoctor.facts.threads import Progress

# Ranks that wait this long with nothing moving are stalled, not merely between messages.
STALL_PROOF_S = 2.0
# Where only CPU time shows a wake-up, an idle server's ten a second take this long to add up.
_COARSE_PROOF_S = 15.0
# What a rank does when it wants to go on and cannot.
BLOCKED = (Activity.WAITING, Activity.ABANDONED, Activity.FENCE, Activity.GPU_WAIT)


@dataclass(frozen=True, eq=False)
class Job(Members):
    @property
    def known_stall_s(self) -> float:
        return self.context.settings.known_stall_s

    def doing(self, *activities: Activity) -> list[Rank]:
        if activities not in self._doing:
            self._doing[activities] = [rank for rank in self.live if rank.activity in activities]
        return self._doing[activities]

    @cached_property
    def _doing(self) -> dict[tuple[Activity, ...], list[Rank]]:
        return {}

    @property
    def is_running(self) -> bool:
        """Whether it moves, with no rank dead, stopped or left behind."""
        return self.moved and not (self.gone or self.doing(Activity.STOPPED) or self.out_of_step)

    @cached_property
    def out_of_step(self) -> list[Rank]:
        """The ranks that are stuck in a large message while the others go on."""
        return [rank for rank in self.live if rank.stuck_sends]

    @property
    def exo_is_idle(self) -> bool:
        """Whether exo says of every runner that it has no task."""
        return all(rank.exo_state == "ready" for rank in self.live)

    @cached_property
    def is_joining(self) -> bool:
        if self.doing(Activity.JOINING):
            return True
        if not self.backend.has_socket_ring:
            return bool(self.yet_to_join) and self._waits_for_latecomers
        # Between MLX's attempts to connect, a rank only sleeps.
        never_connected = not any(rank.ends_at(r) for rank in self.ranks for r in rank.readings)
        has_ring = self.size > 1 and all(rank.ring for rank in self.ranks)
        # One that has lost its connections still waits for their workers.
        unblocked = bool(self.live) and not any(rank.awaited_futures for rank in self.live)
        known = all(rank.sockets_are_known and rank.threads for rank in self.live)
        return bool(self.absent) and has_ring and never_connected and unblocked and known

    @cached_property
    def yet_to_join(self) -> list[Rank]:
        """Off the ring, the live ranks that have not reached init."""
        return [rank for rank in self.live if rank.sockets_are_known and not rank.has_begun_to_join]

    @property
    def may_be_starting(self) -> bool:
        """Off the ring, whether a rank has not reached init. exo may give JACCL no TCP at all."""
        if self.backend.has_socket_ring or self.ranks[0].is_exo or self.size == 1:
            return False
        # A JACCL rank can lose its coordinator and work on.
        return len(self.yet_to_join) >= (len(self.live) if self.backend.keeps_coordinator else 1)

    @property
    def _waits_for_latecomers(self) -> bool:
        if len(self.yet_to_join) < len(self.live):
            # With a coordinator, its listener tells. MPI_Init has none of its own.
            early = (rank for rank in self.live if rank.listens and not rank.ends)
            # The last interval may be too short to hold a nap.
            naps = (interval.main_naps for rank in early for interval in rank.intervals[-2:])
            return self.backend.uses_mpirun and any(naps)
        # Where rank 0 is late, the others only sleep between their attempts to reach it.
        others = [rank for rank in self.live if rank.number != 0]
        retrying = bool(others) and all(rank.sleeps_on_a_timer for rank in others)
        return self.backend.has_coordinator and retrying

    @cached_property
    def _pollers(self) -> list[Rank]:
        """Off the ring, the ranks that waited all through the last interval."""
        return [rank for rank in self.doing(*BLOCKED, Activity.JOINING) if rank.quiet_s is not None]

    @cached_property
    def moved(self) -> bool:
        if self.backend.has_socket_ring:
            return any(rank.moved for rank in self.live)
        if any(rank.dump and rank.dump.passes_collectives for rank in self.live):
            return True
        if self.is_joining:
            return False
        if any(rank.transfers[-1:] == [True] for rank in self.live):
            return True
        # A rank that evaluates by itself while another waits is no progress of the job's.
        if not self._pollers and any(rank.moved for rank in self.live):
            return True
        woke = [rank.progress[-1:] != [Progress.NO] for rank in self._pollers]
        # A thread that never rests makes a few ranks seem to poll, which wake with all the rest.
        rest = [rank for rank in self.live if rank not in self._pollers]
        if not self.is_coarse and len(rest) > len(woke) and all([*woke, *(r.moved for r in rest)]):
            return True
        # A log also grows by errors and health checks, so it only settles a Mac's doubt.
        return self.is_coarse and bool(woke) and all(woke) and self._logs_grew

    @property
    def _logs_grew(self) -> bool:
        logs = {(NO_HOST, ""), *((rank.host, str(rank.process.pid)) for rank in self.live)}
        return not logs.isdisjoint(self.context.growing_logs)

    @cached_property
    def quiet_s(self) -> float | None:
        """How long the job has made no progress. None if that cannot be told."""
        if self.known_stall_s:
            return self.known_stall_s
        if not self.backend.has_socket_ring and self._pollers:
            # One rank that has not woken at all outweighs the others' timers.
            silent_s = max(rank.seconds_since(rank.silent_since) for rank in self._pollers)
            return min(silent_s, *(rank.quiet_s or 0.0 for rank in self._pollers))
        ages = [r.quiet_s for r in self.live if r.ends or not self.backend.has_socket_ring]
        if not ages or None in ages:
            return None
        return min(age for age in ages if age is not None)

    @property
    def unclear_s(self) -> float:
        """How long ranks have polled without a break, while a thread of each kept waking."""
        if self.backend.has_socket_ring or self.is_coarse or self.moved or self.is_joining:
            return 0.0
        woke = all(rank.silent_since > rank.frozen_since for rank in self._pollers)
        return min((rank.quiet_s or 0.0 for rank in self._pollers), default=0.0) if woke else 0.0

    @property
    def waiting(self) -> list[Rank]:
        """For a peer. Within one box NCCL needs no thread to poll: it only waits for its GPU."""
        on_gpu = self.doing(Activity.GPU_WAIT) if self.backend.waits_on_gpu else []
        return self.doing(Activity.WAITING) or on_gpu

    @property
    def is_coarse(self) -> bool:
        """Whether its progress shows only in the CPU time of threads."""
        counted = all(rank.last_interval.counts_sleeps for rank in self.live)
        return not (self.backend.has_socket_ring or counted)

    @property
    def moves_on_main_threads(self) -> bool:
        """Then no stack is needed to tell the thread that evaluates from a busy loader."""
        return self.moved and all(rank.last_interval.main_works for rank in self.live)

    @property
    def proof_s(self) -> float:
        """How long a stall has to last before a healthy job is ruled out."""
        like_a_server = self.is_coarse and self.doing(Activity.IDLE) and not self.is_joining
        return _COARSE_PROOF_S if like_a_server else STALL_PROOF_S

    @cached_property
    def seen_s(self) -> float:
        """How long we ourselves have seen it as it is now."""
        # Off the ring, a late rank's own work is none of the job's.
        waiting = [] if self.backend.has_socket_ring else self._pollers
        timed = [rank for rank in waiting or self.live if rank.readings]
        calm_s = self.context.settings.calm_s
        return min(
            (
                r.readings[-1].time_s - max(r.readings[r.frozen_since].time_s, calm_s or 0)
                for r in timed
            ),
            default=0.0,
        )

    @cached_property
    def stall_s(self) -> float:
        """How long ranks have waited. A job may have idled long before they began to."""
        if self.known_stall_s:
            return self.known_stall_s
        if self.is_joining:
            # A rank may have loaded for long and only just begun to join, so that must be seen.
            age_s = min(rank.process.age_s for rank in self.live)
            unseen = self.seen_s >= STALL_PROOF_S and self.context.settings.calm_s is None
            latecomers = not self.backend.has_socket_ring and self.yet_to_join
            return self.seen_s + (age_s if unseen and not latecomers else 0.0)
        polled = [t.runnable_s or math.inf for rank in self.live for t in rank.polling_threads]
        return min(self.quiet_s or 0.0, max(polled, default=math.inf), self._since_calm_s)

    @property
    def _since_calm_s(self) -> float:
        calm_s = self.context.settings.calm_s
        now_s = max((rank.readings[-1].time_s for rank in self.live if rank.readings), default=0.0)
        return math.inf if calm_s is None else max(now_s - calm_s, 0.0)

    @cached_property
    def is_stalled(self) -> bool:
        proven = self.stall_s >= self.proof_s or bool(self.known_stall_s)
        return proven and not self.moved and bool(self.doing(*BLOCKED) or self.is_joining)

    def waits_for(self, rank: Rank) -> list[End]:
        """The connections that a waiting rank may be blocked on."""
        if rank.activity is not Activity.WAITING or not self.backend.has_socket_ring:
            return []
        if rank.dump and rank.dump.whole and rank.dump.workers == len(rank.ends):
            # The workers start in order: the right sockets' first (ring.cpp, RingGroup).
            half = len(rank.ends) // 2
            sides = {RIGHT if index < half else LEFT for index in rank.dump.polling_workers}
            return [end for end in rank.ends if end.side in sides]
        unsent = [end for end in rank.ends if end.socket.send_queue]
        drained = [e for e in rank.ends if e.socket.received_bytes and not e.socket.recv_queue]
        return unsent or drained or rank.ends
