"""What the stand-in GPU reads, on a Mac and on a CUDA box."""

import os

from tests.lab.mac.tools.node import (
    PROC,
    SCRATCH,
    expect,
    fail,
    flags,
    not_imitated,
    read,
    settings,
)

_STUCK = f"{SCRATCH}/gpu-stuck"


def _gauges():
    """Percent, MHz and mW. An idle Apple GPU is powered down."""
    percent = 100 if os.path.exists(_STUCK) else settings("gpu").utilisation_percent
    return percent, 1380 if percent else 0, percent * 90


def ioreg(arguments):
    chosen, _ = flags(arguments, "abfilrtxc:d:k:n:p:w:", "rdwc")
    expect([chosen.get("c", "")], "IOAccelerator")
    statistics = f'"Tiler Utilization %"=3,"recoveryCount"=0,"Device Utilization %"={_gauges()[0]}'
    lines = [
        "+-o AGXAcceleratorG15X  <class AGXAcceleratorG15X, id 0x100000400, registered, active>",
        "    {",
        f'      "PerformanceStatistics" = {{"In use system memory"=52428800,{statistics}}}',
        '      "model" = "Apple M3 Ultra"',
        "    }",
    ]
    print(*(line[: int(chosen.get("w", 80)) or None] for line in lines), sep="\n")


def powermetrics(arguments):
    chosen, _ = flags(arguments, "Aha:b:f:i:n:o:r:s:t:u:", "sin", long=["samplers="])
    if "SUDO_USER" not in os.environ:
        fail("powermetrics must be invoked as the superuser")
    expect([chosen.get("samplers", chosen.get("s", "")), chosen.get("n", "")], "gpu_power", "1")
    percent, megahertz, milliwatts = _gauges()
    print("Machine model: Mac15,14\n\n**** GPU usage ****\n")
    print(f"GPU HW active frequency: {megahertz} MHz")
    print(f"GPU HW active residency: {percent:6.2f}% (1380 MHz: {percent:3}%)")
    print(f"GPU idle residency: {100 - percent:6.2f}%\nGPU Power: {milliwatts} mW")


def nvidia_smi(arguments):
    long = ["query-gpu=", "query-compute-apps=", "format="]
    chosen, _ = flags(arguments, "Lqi:", "", long)
    expect([chosen.get("format", "")], "csv,noheader,nounits")
    percent, megahertz, milliwatts = _gauges()
    if chosen.get("query-compute-apps") == "pid":
        holder = read(_STUCK) if os.path.exists(_STUCK) else ""
        if holder and os.path.exists(f"{PROC}/{holder}"):
            print(holder)
    elif chosen.get("query-gpu") == "name,utilization.gpu,clocks.sm,power.draw":
        print(f"NVIDIA GB10, {percent}, {megahertz or 208}, {milliwatts / 1000 + 4:.2f}")
    else:
        not_imitated(" ".join(arguments))
