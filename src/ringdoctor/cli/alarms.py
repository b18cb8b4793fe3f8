"""What `watch` does at each poll and at an alarm: metrics, the report and the hook."""

import os
import signal
import subprocess
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from ringdoctor.cli.session import Session
from ringdoctor.evidence import Evidence
from ringdoctor.files import opened
from ringdoctor.report import metrics

_HOOK_TIMEOUT_S = 60


class Alarms:
    """Hands each poll and each alarm of `watch` to the user."""

    def __init__(self, session: Session, hook: str | None, metrics_path: Path | None) -> None:
        self._session = session
        self._hook = hook
        self._metrics_path = metrics_path
        if metrics_path:
            session.delivery.claim(metrics_path, ours=_is_our_metrics(metrics_path))

    def on_poll(self, snapshot: metrics.Snapshot) -> None:
        if self._metrics_path:
            text = metrics.render(snapshot, self._pseudonyms)
            self._session.delivery.write(self._metrics_path, text.encode())

    @cached_property
    def _pseudonyms(self) -> dict[str, str] | None:
        """The same as in a redacted report, which also numbers the cluster's hosts first."""
        if not self._session.delivery.options.redact:
            return None
        from ringdoctor.redact import redact

        cluster = self._session.evidence.cluster
        redacted = redact(Evidence("watch", cluster=cluster)).cluster
        pairs = zip(cluster.members, redacted.members, strict=True) if cluster and redacted else ()
        return {member.host: pseudonym.host for member, pseudonym in pairs}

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
