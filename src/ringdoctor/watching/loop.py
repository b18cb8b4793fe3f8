"""Polling a job, and raising an alarm when it hangs or loses a rank."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ringdoctor.analysis import analyse
from ringdoctor.checks.releases import KNOWN_BAD_VERSION
from ringdoctor.errors import InputError
from ringdoctor.evidence import Evidence
from ringdoctor.examine.observer import Observer
from ringdoctor.examine.operator import Operator
from ringdoctor.examine.polling import Poller, has_new_rank
from ringdoctor.facts.examination import SETTINGS, DiagnoseSettings
from ringdoctor.facts.facts import Facts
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
from ringdoctor.watching.schedule import Schedule
from ringdoctor.watching.stopping import Refusal, refusal_to_stop
from ringdoctor.watching.suspicion import Suspicion
from ringdoctor.watching.wrapped import Wrapped

# How long a job that is being started beside us is waited for.
_START_WAIT_S = 10.0
_CLEAN_UP_S = 2.0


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
        self._suspicion = Suspicion(options.settings.stall_seconds, wrapped, operator.tell)
        self._schedule = Schedule(options.interval_s)
        self._pause_s = options.interval_s
        self._own = OwnJob(wrapped, fleet, self._poller, operator.tell) if wrapped else None
        # Why --stop-on-hang has not acted on the alarm that stands.
        self._refusal: Refusal | None = None
        self._hung = self._seen_job = False
        self._next_look_s = 0.0
        self._looks = self._polls = 0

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
        self._suspicion.note_poll(jobs, facts)
        age_s = clock_s() - self._wrapped.started_s if self._wrapped else None
        self._pause_s = self._schedule.pause_s(jobs, age_s)
        if jobs and not self._wrapped:
            self._abandoned.note()
        if self._recording:
            self._recording.note(jobs)
        diverged = self._recording and self._recording.has_diverged
        suspicious = diverged or any(self._suspicion.is_suspicious(job, facts) for job in jobs)
        if not suspicious and not self._suspicion.looks_early(jobs, facts):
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

    @property
    def _is_undecided(self) -> bool:
        return not self._hung or self._refusal in (Refusal.TOO_EARLY, Refusal.MOVED)

    def _settings(self, exit_status: int | None = None) -> DiagnoseSettings:
        calm_s = self._suspicion.calm_s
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
        if errors and self._outlives_a_loss():
            evidence, errors = self._examined()
        examined = Facts.of(evidence)
        self._suspicion.note_examination(examined)
        self._looks += 1
        pause_s = self._options.settings.stall_seconds * min(self._looks, 4) / 2
        self._next_look_s = time.monotonic() + pause_s
        wrapped = self._wrapped
        if not errors or (wrapped and (wrapped.ended_by or wrapped.resumed_s > began_s)):
            return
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

    def _outlives_a_loss(self) -> bool:
        """Waits: mlx.launch holds a failed rank's last words back until it has ended the rest."""
        if not self._wrapped or self._hung:
            return False
        log = self._wrapped.parsed_log()
        # A rank that has lost its peer is about to fail.
        return bool(log.failures or log.has_echo) and self._wrapped.wait(_CLEAN_UP_S) is None

    def _has_gained_a_rank(self, examined: Facts) -> bool:
        """An examination lists no processes, so a rank that starts meanwhile is missing from it."""
        if not any(job.never_seen for job in examined.jobs if job.live):
            return False
        return has_new_rank(examined, self._own.poll() if self._own else self._poller.poll())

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
