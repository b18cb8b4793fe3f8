"""Polling a job, and raising an alarm when it hangs or loses a rank."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ringdoctor.analysis import analyse
from ringdoctor.analysis.health import UNCLEAR
from ringdoctor.checks.releases import KNOWN_BAD_VERSION
from ringdoctor.errors import InputError
from ringdoctor.evidence import Evidence
from ringdoctor.examine.observer import Observer
from ringdoctor.examine.operator import Operator
from ringdoctor.examine.polling import Poller, has_new_rank
from ringdoctor.facts.examination import SETTINGS, DiagnoseSettings
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import BLOCKED, Job
from ringdoctor.facts.ranks import Activity
from ringdoctor.hang.case import Case, RankRef
from ringdoctor.hang.classes import classify
from ringdoctor.hang.mismatch import stuck_s
from ringdoctor.hang.policy import stacks_would_settle
from ringdoctor.hang.presence import RANK_STOPPED
from ringdoctor.inputs.reading import read_log
from ringdoctor.knowledge.setup import SSH_FAILED
from ringdoctor.remote.fleet import Fleet
from ringdoctor.remote.node import clock_s
from ringdoctor.report.metrics import Snapshot
from ringdoctor.report.model import Finding
from ringdoctor.sources.system import CONNECTION
from ringdoctor.watching.abandoned import Abandoned
from ringdoctor.watching.bad_releases import BadReleases
from ringdoctor.watching.live_view import snapshot_of, table_of
from ringdoctor.watching.own_job import OwnJob
from ringdoctor.watching.pace import Paces
from ringdoctor.watching.recording import Recording
from ringdoctor.watching.schedule import Schedule, waited_s
from ringdoctor.watching.stopping import Refusal, refusal_to_stop
from ringdoctor.watching.wrapped import Wrapped

# How long a job that is being started beside us is waited for.
_START_WAIT_S = 10.0
_CLEAN_UP_S = 2.0
# What polls cannot see is looked for this many times less often than a stall is waited for.
_RECHECK_FACTOR = 10


@dataclass(frozen=True)
class WatchOptions:
    settings: DiagnoseSettings
    interval_s: float
    logs: Sequence[str] = ()
    keep_going: bool = False
    stop_on_hang: bool = False
    yes: bool = False


class Watch:
    def __init__(
        self,
        fleet: Fleet,
        options: WatchOptions,
        operator: Operator,
        on_alarm: Callable[[Evidence], None],
        on_poll: Callable[[Snapshot], None],
        wrapped: Wrapped | None = None,
        recording: Recording | None = None,
    ) -> None:
        self.alarms = 0
        self.bad_releases = BadReleases(operator.tell)
        self._options = options
        self._operator = operator
        self._on_alarm = on_alarm
        self._on_poll = on_poll
        self._wrapped = wrapped
        self._recording = recording
        self._observer = Observer(fleet, operator.say, options.logs)
        self._observer.other_output = lambda: wrapped.output_bytes if wrapped else 0
        self._poller = Poller(self._observer, operator.tell)
        self._abandoned = Abandoned(self._observer, operator.tell)
        self._paces = Paces(operator.tell)
        self._schedule = Schedule(options.interval_s)
        self._pause_s = options.interval_s
        self._own = OwnJob(wrapped, fleet, self._poller, operator.tell) if wrapped else None
        # Why --stop-on-hang has not acted on the alarm that stands.
        self._refusal: Refusal | None = None
        self._hung = self._seen_job = False
        self._next_look_s = self._next_early_look_s = 0.0
        self._looks = self._polls = 0
        # When the jobs were last known to be well, and whether stacks have shown ranks to wait
        # that polls take for idle.
        self._sure_s = clock_s()
        self._waits_unseen = False
        self._unclear = False
        self._calm_s: float | None = None
        # When each rank that is stopped or gone was first seen so, by its label.
        self._lost_since: dict[str, float] = {}

    def run(self) -> Evidence | None:
        """The evidence of how it ended, unless an alarm has already said so."""
        fleet = self._observer.fleet
        tried = {c.host for c in fleet.evidence.captures if c.source == CONNECTION.name()}
        fleet.connect(hosts=[host for host in fleet.hosts if host not in tried])
        give_up_s = time.monotonic() + min(self._options.settings.stall_seconds, _START_WAIT_S)
        while True:
            live = self.poll()
            if self._wrapped and self._own:
                status = self._wrapped.wait(self._pause_s)
                if status is not None:
                    facts = self._own.settle()
                    has_news = self._recording and self._recording.diverged_before_the_end()
                    if not self._hung and (has_news or not self._wrapped.ended_by):
                        return self._ending(status)
                    self._own.tell_of_orphans(facts)
                    return None
                continue
            if self._hung and not self._options.keep_going:
                return None
            if not live and self._seen_job:
                ending = self._ending(0)
                if not self._options.keep_going:
                    return ending
                self._hung = self._seen_job = False
                self._poller.start_afresh()
            elif not live and not self._options.keep_going and time.monotonic() > give_up_s:
                return self._ending(None)
            time.sleep(self._pause_s)

    def poll(self) -> bool:
        """Whether the job may still be alive."""
        self._observer.record_settings(self._settings())
        facts = self._own.poll() if self._own else self._poller.poll()
        self._polls += 1
        self.bad_releases.note(facts)
        jobs = [job for job in facts.jobs if job.live]
        self._seen_job = self._seen_job or bool(jobs)
        self._note_times(jobs, facts)
        age_s = clock_s() - self._wrapped.started_s if self._wrapped else None
        self._pause_s = self._schedule.pause_s(jobs, age_s)
        if jobs and not self._wrapped:
            self._abandoned.note()
        if self._recording:
            self._recording.note(jobs)
        diverged = self._recording and self._recording.has_diverged
        suspicious = diverged or any(self._is_suspicious(job, facts) for job in jobs)
        if not suspicious and not self._looks_early(jobs, facts):
            if self._hung and jobs and all(job.moved for job in jobs):
                self._operator.tell("the job is moving again")
                self._hung = False
            self._looks, self._next_look_s = 0, 0.0
        elif self._is_undecided and time.monotonic() >= self._next_look_s:
            self._look_closer()
        snapshot = snapshot_of(facts, self._hung, self.alarms, self._polls, self._paces.note(facts))
        self._on_poll(snapshot)
        if not self._wrapped:
            self._operator.say("Watching" if jobs else "Waiting for a job", table_of(snapshot))
        return bool(jobs) or (self._seen_job and len(facts.reached) < len(facts.nodes))

    def _note_times(self, jobs: Sequence[Job], facts: Facts) -> None:
        """What one poll cannot tell is how long things have been as they are."""
        now_s = clock_s()
        if not any(_hides_waits(job, facts) for job in jobs):
            self._sure_s, self._waits_unseen = now_s, False
        if all(_is_calm(job, facts) for job in jobs) and not self._waits_unseen:
            # A job that has moved since the last poll may have begun to wait before this one.
            ages_s = (waited_s(job) or 0.0 for job in jobs if job.moved)
            self._calm_s = max(now_s - max(ages_s, default=0.0), self._calm_s or 0.0)
        lost = [r.label for job in jobs for r in job.doing(Activity.STOPPED)]
        lost += [absent.label for job in jobs for absent in job.gone]
        unclear = any(job.unclear_s >= self._options.settings.stall_seconds for job in jobs)
        if unclear and not self._unclear:
            self._operator.tell(UNCLEAR)
        self._unclear = unclear
        self._lost_since = {label: self._lost_since.get(label, now_s) for label in lost}

    @property
    def _is_undecided(self) -> bool:
        return not self._hung or self._refusal in (Refusal.TOO_EARLY, Refusal.MOVED)

    def _settings(self, exit_status: int | None = None) -> DiagnoseSettings:
        calm_s = self._calm_s
        if self._wrapped:
            # The time that it spent suspended is no stall.
            calm_s = max(calm_s or 0.0, self._wrapped.resumed_s)
        return replace(
            self._options.settings,
            exit_status=exit_status,
            started_s=self._wrapped.started_s if self._wrapped else None,
            by_identity=bool(self._own and self._own.is_known),
            saw_a_rank=self._seen_job or bool(self._recording and self._recording.has_traces),
            calm_s=calm_s,
        )

    def _is_suspicious(self, job: Job, facts: Facts) -> bool:
        stall_seconds = self._options.settings.stall_seconds
        if self._has_logged_its_failure(job):
            return True
        if _hides_waits(job, facts):
            unsure_s = clock_s() - self._sure_s
            if unsure_s >= stall_seconds * (_RECHECK_FACTOR if job.moved else 1):
                return True
        if job.moved:
            if any(stuck_s(rank) >= stall_seconds for rank in job.out_of_step):
                return True
            # Another rank's progress, or a log that grows, does not bring these back.
            refs: list[RankRef] = [*job.gone, *job.doing(Activity.STOPPED)]
            return any(clock_s() - self._lost_since[ref.label] >= stall_seconds for ref in refs)
        found = classify(Case(job, facts, stall_seconds))
        if found and found.severity == "error":
            # A rank that is stopped for a moment, as by a profiler, is no alarm yet.
            return found.id != RANK_STOPPED.id or (job.quiet_s or stall_seconds) >= stall_seconds
        # Counters cannot tell a fence spin from computing, or a lost worker from an idle rank.
        unexplained = found is not None or len(job.doing(Activity.IDLE)) < len(job.live)
        lost = any(rank.lost_sides for rank in job.live)
        return (unexplained or lost) and (job.quiet_s or 0) >= stall_seconds

    def _has_logged_its_failure(self, job: Job) -> bool:
        """A rank that has lost its peer, or its generation thread, may then wait for nobody."""
        if not (self._wrapped and (job.gone or job.is_stalled)):
            return False
        log = self._wrapped.parsed_log()
        return log.has_echo or bool(job.gone and log.thread_death)

    def _looks_early(self, jobs: Sequence[Job], facts: Facts) -> bool:
        """Seldom, since the job may be healthy and a sampler costs it a pause."""
        now_s = time.monotonic()
        if now_s < self._next_early_look_s or not any(stacks_would_settle(j, facts) for j in jobs):
            return False
        self._next_early_look_s = now_s + _RECHECK_FACTOR * self._options.settings.stall_seconds
        return True

    def _examined(self, exit_status: int | None = None) -> tuple[Evidence, list[Finding]]:
        """The evidence, and the errors of the job that it shows."""
        evidence = self._observer.fleet.evidence
        with self._poller.looking_closer():
            self._observer.examine(self._settings(exit_status))
            # The polls' settings are superseded.
            *older, _ = (c for c in evidence.captures if c.source == SETTINGS.name())
            evidence = replace(evidence, captures=[*evidence.captures])
            for capture in older:
                evidence.captures.remove(capture)
        evidence.captures += [self._wrapped.log()] if self._wrapped else []
        evidence.captures += self._recording.captures() if self._recording else []
        for name in self._options.logs:
            try:
                evidence.captures += read_log(name)
            except InputError as error:
                evidence.skip("log", str(error))
        findings = analyse(evidence).findings
        no_hang = (SSH_FAILED.id, KNOWN_BAD_VERSION.id)
        return evidence, [f for f in findings if f.severity == "error" and f.id not in no_hang]

    def _look_closer(self) -> None:
        began_s = clock_s()
        evidence, errors = self._examined()
        examined = Facts.of(evidence)
        self._note_unseen_waits(examined)
        self._looks += 1
        pause_s = self._options.settings.stall_seconds * min(self._looks, 4) / 2
        self._next_look_s = time.monotonic() + pause_s
        wrapped = self._wrapped
        if not errors or (wrapped and (wrapped.ended_by or wrapped.resumed_s > began_s)):
            return
        if wrapped and not self._hung and wrapped.parsed_log().failures:
            # mlx.launch holds a failed rank's last words back until it has ended the others.
            wrapped.wait(_CLEAN_UP_S)
        if wrapped and not wrapped.is_running:
            # The report on its end will tell of this too, and of what it left behind.
            return
        if not self._hung:
            if self._has_gained_a_rank(examined):
                return
            self._refusal = None
            self._alarm(evidence)
        if wrapped and self._own and self._options.stop_on_hang:
            self._stop_if_proven(wrapped, self._own, examined, errors[0])
        elif wrapped:
            self._operator.tell("the job is left as it is: Ctrl-C ends it")

    def _has_gained_a_rank(self, examined: Facts) -> bool:
        """An examination lists no processes, so a rank that starts meanwhile is missing from it."""
        if not any(job.never_seen for job in examined.jobs if job.live):
            return False
        return has_new_rank(examined, self._own.poll() if self._own else self._poller.poll())

    def _note_unseen_waits(self, examined: Facts) -> None:
        self._waits_unseen = any(job.doing(*BLOCKED) and not job.moved for job in examined.jobs)
        if not self._waits_unseen:
            rest_s = (_RECHECK_FACTOR - 1) * self._options.settings.stall_seconds
            self._sure_s = clock_s() + rest_s

    def _stop_if_proven(self, wrapped: Wrapped, own: OwnJob, facts: Facts, cause: Finding) -> None:
        stall_seconds = self._options.settings.stall_seconds
        hang = own.hang(facts, cause, stall_seconds)
        refusal = refusal_to_stop(hang, stall_seconds, yes=self._options.yes)
        if refusal is None:
            self._operator.tell("ending the job")
            wrapped.stop()
        elif refusal is not self._refusal:
            self._operator.tell(f"the job is left as it is: {refusal.value}")
        if refusal is Refusal.TOO_EARLY:
            self._next_look_s = time.monotonic() + stall_seconds - hang.stall_s
        self._refusal = refusal

    def _alarm(self, evidence: Evidence) -> None:
        self._hung = True
        self.alarms += 1
        if self._wrapped:
            self._wrapped.has_alarmed = True
        self._on_alarm(evidence)

    def _ending(self, exit_status: int | None) -> Evidence | None:
        if self._hung:
            return None
        evidence, errors = self._examined(exit_status)
        if errors:
            self._alarm(evidence)
            self._on_poll(snapshot_of(Facts.of(evidence), self._hung, self.alarms, self._polls))
        return None if errors else evidence


def _hides_waits(job: Job, facts: Facts) -> bool:
    """Whether polls alone could take its hang for health.

    A rank that waits for its GPU uses no CPU, and on a Mac a busy loader passes for progress.
    """
    if job.size == 1 or not (facts.has_metal(job) or job.backend.waits_on_gpu):
        return False
    if job.moved:
        return job.is_coarse and not job.moves_on_main_threads
    return job.is_coarse or len(job.doing(Activity.IDLE)) == len(job.live)


def _is_calm(job: Job, facts: Facts) -> bool:
    """Whether no rank waits. On a Mac, one that seems to compute may be in a fence."""
    on_metal = facts.has_metal(job)
    calm = job.doing(Activity.IDLE) if on_metal else job.doing(Activity.IDLE, Activity.COMPUTING)
    return job.moved or (len(calm) == len(job.live) and not job.is_joining)
