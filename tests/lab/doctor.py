"""The outcome of one run of ringdoctor's command line."""

import json
import re
import subprocess
import time
from dataclasses import dataclass

# A rank's own traceback may be quoted or passed through, so ours is told by its frames.
_OUR_TRACEBACK = re.compile(r"(?s)Traceback.*ringdoctor/(?:\w+/)?\w+\.py")


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str
    seconds: float
    report: dict | None

    @property
    def lead(self) -> dict | None:
        return next(iter(self.report["findings"]), None)

    @property
    def ids(self) -> list[str]:
        return [finding["id"] for finding in self.report["findings"]]

    @property
    def errors(self) -> list[dict]:
        return self._with_severity("error")

    @property
    def warnings(self) -> list[dict]:
        return self._with_severity("warning")

    def finding(self, identifier: str) -> dict:
        assert identifier in self.ids, self
        return self.report["findings"][self.ids.index(identifier)]

    @property
    def blame(self) -> tuple[str, list[str]] | None:
        """The leading finding's id and its culprits."""
        return self.lead and (self.lead["id"], sorted(self.lead["hosts"]))

    @property
    def is_quiet(self) -> bool:
        return self.status == 0 and not self.errors and not self.warnings

    def skips(self, check: str) -> list[dict]:
        return [skip for skip in self.report["skipped"] if skip["check"] == check]

    def __repr__(self) -> str:
        """What pytest shows of a failed assertion."""
        if self.report is None:
            return f"exit {self.status}: {self.stdout} {self.stderr}"
        findings = [(f["id"], f["severity"], f["summary"]) for f in self.report["findings"]]
        return f"exit {self.status}: {findings}, skipped {self.report['skipped']}"

    def _with_severity(self, severity: str) -> list[dict]:
        return [finding for finding in self.report["findings"] if finding["severity"] == severity]


def finish(process: subprocess.Popen, stdin: str | None = None, timeout: float = 120) -> Result:
    """Wait for a process from `Lab.start_doctor`."""
    started = time.monotonic()
    try:
        stdout, stderr = process.communicate(stdin, timeout)
    finally:
        process.kill()
    seconds = time.monotonic() - started
    assert not _OUR_TRACEBACK.search(stderr or ""), stderr
    report = json.loads(stdout) if stdout.startswith("{") else None
    return Result(process.returncode, stdout, stderr, seconds, report)
