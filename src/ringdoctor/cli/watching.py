"""Running `watch`, and what happens at an alarm."""

import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import msgspec

from ringdoctor.cli.diagnosing import THIS_MACHINE
from ringdoctor.cli.options import ClusterOptions
from ringdoctor.cli.session import Session
from ringdoctor.cluster.launcher import launcher_cluster
from ringdoctor.collect.inputs import read_log
from ringdoctor.commands.watch import Watch, WatchOptions
from ringdoctor.commands.wrapped import Wrapped
from ringdoctor.errors import InputError
from ringdoctor.evidence import Evidence
from ringdoctor.files import STDIN, opened
from ringdoctor.report import metrics
from ringdoctor.rules.isolation import INTERNAL

_HOOK_TIMEOUT_S = 60


class Alarms:
    def __init__(self, session: Session, hook: str | None, metrics_path: Path | None) -> None:
        self._session = session
        self._hook = hook
        self._metrics_path = metrics_path
        if metrics_path:
            session.delivery.claim(metrics_path, ours=_is_our_metrics(metrics_path))

    def on_poll(self, snapshot: metrics.Snapshot) -> None:
        if self._metrics_path:
            text = metrics.render(snapshot, self._stand_ins)
            self._session.delivery.write(self._metrics_path, text.encode())

    @cached_property
    def _stand_ins(self) -> dict[str, str] | None:
        """The same as in a redacted report, which also numbers the cluster's hosts first."""
        if not self._session.delivery.options.redact:
            return None
        from ringdoctor.redact import redact

        cluster = self._session.evidence.cluster
        redacted = redact(Evidence("watch", cluster=cluster)).cluster
        pairs = zip(cluster.members, redacted.members, strict=True) if cluster and redacted else ()
        return {member.host: stand_in.host for member, stand_in in pairs}

    def on_alarm(self, evidence: Evidence) -> None:
        delivery = self._session.delivery
        self._session.progress.clear()
        delivery.keep_bundle(evidence)
        with self._session.progress.interrupting(1):
            report = delivery.deliver(evidence, one_line=True)
        delivery.next_bundle()
        if self._hook:
            self._run_hook(self._hook, msgspec.json.encode(report) + b"\n")

    def _run_hook(self, command: str, report: bytes) -> None:
        # The job's output is not held up for it, but it does get a new line.
        with self._session.progress.interrupting(2):
            pass
        # Its output goes to stderr, so that stdout holds reports alone.
        with subprocess.Popen(
            command, shell=True, stdin=subprocess.PIPE, stdout=2, start_new_session=True
        ) as hook:
            try:
                hook.communicate(report, _HOOK_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                with suppress(OSError):
                    os.killpg(hook.pid, signal.SIGKILL)
        if hook.returncode:
            self._session.progress.tell(f"--on-hang ended with status {hook.returncode}")


def _is_our_metrics(path: Path) -> bool:
    """A restarted watch carries its own file on."""
    if not os.path.isfile(path):
        return False
    with opened(str(path)) as stream:
        return stream.read(len(metrics.HEAD)) == metrics.HEAD.encode()


def run_watch(
    session: Session,
    command: list[str],
    hostfile: Path | None,
    where: ClusterOptions,
    options: WatchOptions,
    alarms: Alarms,
) -> int:
    if options.stop_on_hang and not command:
        raise InputError("--stop-on-hang needs a command: watch ends only a job that it started")
    if STDIN in options.logs:
        raise InputError("watch reads its logs again and again, so --log needs a file")
    for name in options.logs if not command else ():
        read_log(name)
    cluster = session.cluster(hostfile, where, THIS_MACHINE)
    if launched := launcher_cluster(command, os.getcwd()):
        cluster = launched if hostfile is None and where.hosts is None else cluster
        terms = msgspec.structs.replace(options.terms, port=launched.first_port, is_launcher=True)
        options = replace(options, terms=terms)
    watch = wrapped = ending = None
    try:
        with session.fleet(cluster) as fleet:
            if command:
                # First, or our ssh could join a ControlMaster of the job's and keep it from ending.
                fleet.connect()
                # The terminal is the job's, and with --json stdout is the report's.
                session.progress.shown = False
                wrapped = Wrapped(command, stdout=2 if session.delivery.options.json else 1)
                session.progress.interrupting = wrapped.interrupted
            watch = Watch(
                fleet, options, session.progress, alarms.on_alarm, alarms.on_poll, wrapped
            )
            ending = watch.run()
    finally:
        # The job still needs its keyboard and its signals, and its shell has to wait for it.
        if wrapped and wrapped.is_running:
            session.progress.tell("watching has failed, but the job runs on")
            wrapped.wait(None)
    if watch and watch.alarms:
        return 1
    if any(c.source == "vital-skip" and c.key == INTERNAL for c in session.evidence.captures):
        ending = session.evidence
    if command and not wrapped:
        session.progress.tell("the command was not started")
        if not ending:
            return 128 + signal.SIGINT
    if ending:
        with session.progress.interrupting(1):
            return session.delivery.finish(ending, one_line=True)
    if wrapped and wrapped.ended_by:
        return 128 + wrapped.ended_by
    session.progress.tell("stopped watching; no alarm was raised")
    return 2 if session.delivery.failed else 0
