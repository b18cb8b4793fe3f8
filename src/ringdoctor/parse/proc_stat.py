"""Linux's /proc/PID/stat, with its fields by name. proc_pid_stat(5) lists them."""

# USER_HZ, which Linux fixes at 100 on every architecture that MLX runs on.
TICKS_PER_S = 100
# PF_FORKNOEXEC and PF_EXITING, in linux/sched.h.
_FORKED_FLAG = 0x40
_EXITING_FLAG = 0x4


class ProcStat:
    """Of a process or a thread. A field that is missing or malformed raises when it is read."""

    def __init__(self, text: str) -> None:
        # The name may hold spaces and brackets.
        head, _, rest = text.rpartition(") ")
        self._pid, _, self.name = head.partition(" (")
        self._fields = rest.split()

    @property
    def pid(self) -> int:
        return int(self._pid)

    @property
    def state(self) -> str:
        return self._fields[0]

    @property
    def parent(self) -> int:
        return int(self._fields[1])

    @property
    def is_forked(self) -> bool:
        """Whether it has started no program since its fork."""
        return bool(int(self._fields[6]) & _FORKED_FLAG)

    @property
    def is_exiting(self) -> bool:
        """Freeing a model takes a while, in which it shows no socket but has closed none."""
        return self.state in "ZX" or bool(int(self._fields[6]) & _EXITING_FLAG)

    @property
    def minor_faults(self) -> int:
        return int(self._fields[7])

    @property
    def major_faults(self) -> int:
        return int(self._fields[9])

    @property
    def user_ticks(self) -> int:
        return int(self._fields[11])

    @property
    def system_ticks(self) -> int:
        return int(self._fields[12])

    @property
    def start_ticks(self) -> int:
        """Since the node was booted."""
        return int(self._fields[19])

    @property
    def resident_pages(self) -> int:
        return int(self._fields[21])
