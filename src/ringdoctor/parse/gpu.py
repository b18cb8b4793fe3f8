"""GPU gauges, and what `node/canary.py` prints."""

import re
from dataclasses import dataclass

import msgspec

from ringdoctor.errors import ParseError
from ringdoctor.parse.strict import required, strict

SATURATED_PERCENT = 90


@dataclass(frozen=True)
class Gauge:
    """One reading of a GPU's load."""

    name: str = ""
    utilisation_percent: float | None = None
    frequency_mhz: float | None = None
    power_mw: float | None = None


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
    return Gauge(model[1] if model else "", float(utilisation[1]))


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
    gauges = [Gauge(n.strip(), number(u), number(f), number(p, 1000)) for n, u, f, p in rows]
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
