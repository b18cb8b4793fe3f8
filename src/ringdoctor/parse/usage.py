"""The CPU time of every process: /proc on Linux, `ps` on macOS."""

import re
from typing import NamedTuple

from ringdoctor.parse.proc_stat import TICKS_PER_S, ProcStat
from ringdoctor.parse.processes import clock_seconds
from ringdoctor.parse.strict import strict

# Some kernels for ARM have larger pages, and so show less than they hold.
_PAGE_KIB = 4


class Counters(NamedTuple):
    name: str
    cpu_s: float
    resident_kib: int
    major_faults: int = 0


@strict
def parse_proc_counters(files: dict[str, str]) -> dict[int, Counters]:
    """Read each /proc/PID/stat."""
    found = {}
    for stat in map(ProcStat, filter(None, files.values())):
        cpu_s = (stat.user_ticks + stat.system_ticks) / TICKS_PER_S
        resident_kib = stat.resident_pages * _PAGE_KIB
        found[stat.pid] = Counters(stat.name, cpu_s, resident_kib, stat.major_faults)
    return found


@strict
def parse_ps_counters(text: str) -> dict[int, Counters]:
    """Read `ps -o pid=,time=,rss=,ucomm=`."""
    rows = re.findall(r"(?m)^ *(\d+) +(\d+:\d\d\.\d\d) +(\d+) (.*)", text)
    return {
        int(pid): Counters(name.strip(), clock_seconds(time), int(kib))
        for pid, time, kib, name in rows
    }
