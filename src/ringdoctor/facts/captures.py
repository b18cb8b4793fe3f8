"""Looking captures up and parsing them. Whatever fails to give a fact becomes a skip."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

import msgspec

from ringdoctor.evidence import Capture, Evidence
from ringdoctor.report.model import Skip
from ringdoctor.text import clip, last_line

Value = TypeVar("Value")

_RAW_CHARS = 2000
# How a parser can trip over text that it was not written for.
_UNPARSEABLE = (ValueError, LookupError, ArithmeticError, RecursionError, msgspec.DecodeError)
_CHECK_OF_SOURCE = {
    source: check
    for check, sources in {
        "interfaces": "ifconfig networksetup ip-addr route ip-route resolve",
        "arp": "arp ip-neigh",
        "ports": "lsof-listen ss-listen dial",
        "memory": "sysctl vm_stat meminfo",
        "mac": "sw_vers pmset firewall firewall-app thunderbolt",
        "rdma": "rdma_ctl ibv_devices ibv_devinfo",
        "gpu": "ioreg powermetrics nvidia-smi gpu-clients canary",
        "ranks": "proc ps ps-env lsof-files threads ps-threads ps-states ss lsof netstat nettop",
    }.items()
    for source in sources.split()
}
_PACKAGES = {"ip": "iproute2", "ss": "iproute2"}


class Captures:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.skips: dict[tuple[str, str], Skip] = {}
        self._by_source: dict[str, list[Capture]] = defaultdict(list)
        self._by_host: dict[tuple[str, str], list[Capture]] = defaultdict(list)
        self._newest: dict[tuple[str, str, str], Capture] = {}
        for capture in list(evidence.captures):
            self._by_source[capture.source].append(capture)
            self._by_host[capture.host, capture.source].append(capture)
            self._newest[capture.host, capture.source, capture.key] = capture

    def get(self, host: str, source: str, key: str = "") -> Capture | None:
        return self._newest.get((host, source, key))

    def all(self, source: str, host: str | None = None) -> list[Capture]:
        found = self._by_source.get(source) if host is None else self._by_host.get((host, source))
        return found or []

    def read(
        self, host: str, source: str, parser: Callable[[str], Value], key: str = ""
    ) -> Value | None:
        """None if it was never asked for; None and a skip if it failed or does not parse."""
        capture = self.get(host, source, key)
        return self.parse(capture, lambda: parser(capture.text)) if capture else None

    def read_files(
        self, host: str, source: str, parser: Callable[[dict[str, str]], Value], key: str = ""
    ) -> Value | None:
        capture = self.get(host, source, key)
        return self.parse(capture, lambda: parser(capture.files)) if capture else None

    def parse(self, capture: Capture, parser: Callable[[], Value]) -> Value | None:
        program = capture.command.removeprefix("sudo -n ").partition(" ")[0].rpartition("/")[2]
        name = program or capture.source
        if capture.status is None:
            advice = f" (install {_PACKAGES[name]})" if name in _PACKAGES else ""
            reason = f"{name}: {capture.error}{advice if 'installed' in capture.error else ''}"
        else:
            # The status alone does not decide: lsof and sysctl exit 1 after a partial answer.
            try:
                return parser()
            except _UNPARSEABLE as error:
                complaint = last_line(capture.error)
                reason = f"{name}: {complaint or f'its output could not be read ({error})'}"
        check = _CHECK_OF_SOURCE.get(capture.source, capture.source)
        raw = capture.text[:_RAW_CHARS]
        self.skips[capture.host, capture.source] = Skip(check, capture.host, clip(reason), raw)
        return None
