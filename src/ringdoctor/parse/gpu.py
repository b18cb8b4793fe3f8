"""GPU gauges, the driver's list of clients, and what `node/canary.py` prints."""

import re
from collections import defaultdict
from dataclasses import dataclass

import msgspec

from ringdoctor.errors import ParseError
from ringdoctor.parse.strict import required, strict

SATURATED_PERCENT = 90
# The kernel gives the first 16 characters of a program's name, and none of its arguments.
CLIENT_CREATOR = re.compile(r'("IOUserClientCreator" = "pid (\d{1,9}), )(.{0,64})"')


@dataclass(frozen=True)
class Gauge:
    """One reading of a GPU's load."""

    name: str = ""
    utilisation_percent: float | None = None
    frequency_mhz: float | None = None
    power_mw: float | None = None
    # Since the Mac was started.
    restarts: int | None = None
    # Who last gave it work. That process may have ended since.
    last_pid: int | None = None


@dataclass(frozen=True)
class GpuClient:
    """A process that has opened a Mac's GPU."""

    name: str
    gpu_time_ns: int
    # Whether it has ever given the GPU work. None if the driver does not say.
    has_submitted: bool | None


class CanaryStage(msgspec.Struct):
    """One sum of the GPU test."""

    stage: str
    seconds: float
    right: bool


@strict
def parse_ioreg(text: str) -> Gauge:
    """Read `ioreg -r -d 1 -w 0 -c IOAccelerator`. The figure is machine-wide."""
    utilisation = required(r'"Device Utilization %" ?= ?(\d+)', text, "utilisation")
    model = re.search(r'"model" = <?"([^"]*)"', text)
    restarts = re.search(r'"recoveryCount" ?= ?(\d+)', text)
    last = re.search(r'"fLastSubmissionPID" ?= ?(\d+)', text)
    return Gauge(
        model[1] if model else "",
        float(utilisation[1]),
        restarts=int(restarts[1]) if restarts else None,
        last_pid=int(last[1]) if last else None,
    )


@strict
def parse_ioreg_clients(text: str) -> dict[int, GpuClient]:
    """Read `ioreg -r -l -w 0 -c AGXDeviceUserClient`, by pid. One process may have many."""
    names: dict[int, str] = {}
    entries: dict[int, list[str]] = defaultdict(list)
    # An entry's keys come in no fixed order.
    for entry in text.split("+-o "):
        if creator := CLIENT_CREATOR.search(entry):
            names[int(creator[2])] = creator[3]
            entries[int(creator[2])].append(entry)
    if not names:
        raise ParseError("no client")
    reports_time = '"accumulatedGPUTime"' in text
    return {pid: _client(names[pid], "".join(own), reports_time) for pid, own in entries.items()}


def _client(name: str, entries: str, reports_time: bool) -> GpuClient:
    time_ns = sum(map(int, re.findall(r'"accumulatedGPUTime"=(\d{1,20})', entries)))
    # Work that has never finished may have added no time.
    submitted = time_ns > 0 or re.search(r'"lastSubmittedTime"=[1-9]', entries) is not None
    return GpuClient(name, time_ns, submitted if reports_time else None)


@strict
def parse_powermetrics(text: str) -> Gauge:
    """Read `powermetrics --samplers gpu_power`, as text or as a plist."""
    if "<plist" in text:
        # Despite its name, the GPU's freq_hz is in MHz.
        frequency = required(
            r"<key>gpu</key>\s*<dict>\s*<key>freq_hz</key>\s*<real>([\d.]+)", text, "GPU"
        )
        power = re.search(r"<key>gpu_power</key>\s*<real>([\d.]+)", text)
    else:
        frequency = required(r"GPU (?:HW )?active frequency: *([\d.]+) MHz", text, "GPU frequency")
        power = re.search(r"GPU Power: *([\d.]+) mW", text)
    return Gauge(frequency_mhz=float(frequency[1]), power_mw=float(power[1]) if power else None)


@strict
def parse_nvidia_smi(text: str) -> Gauge:
    """Read the CSV of name, utilization.gpu, clocks.sm and power.draw: the busiest GPU."""

    def number(cell: str, scale: float = 1) -> float | None:
        # A value that the board lacks reads [N/A] or [Not Supported].
        return float(cell) * scale if re.fullmatch(r" *\d+(\.\d+)? *", cell) else None

    rows = [line.rsplit(",", 3) for line in text.splitlines() if line.count(",") >= 3]
    gauges = [
        Gauge(name.strip(), number(percent), number(mhz), number(watts, 1000))
        for name, percent, mhz, watts in rows
    ]
    if not gauges:
        raise ParseError("no GPU")
    return max(gauges, key=lambda gauge: gauge.utilisation_percent or 0)


@strict
def parse_gpu_clients(text: str) -> list[int]:
    """Read `nvidia-smi --query-compute-apps=pid`."""
    return [int(pid) for pid in re.findall(r"(?m)^ *(\d+)", text)]


@strict
def parse_canary(text: str) -> dict[str, CanaryStage]:
    lines = [line for line in text.splitlines() if line.startswith('{"stage"')]
    stages = [msgspec.json.decode(line, type=CanaryStage) for line in lines]
    return {stage.stage: stage for stage in stages}
