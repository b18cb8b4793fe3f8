"""Copies a Linux process's registers and stacks into a core file in memory, for a sampler to read.

gdb and pystack attach with PTRACE_ATTACH, which sends a SIGSTOP. If they die before it is
delivered, the process stops for good. PTRACE_SEIZE sends no signal, and the kernel lets every
thread go when its tracer ends, however it ends (ptrace(2)). So only this program ever attaches.
"""

from __future__ import annotations

import ctypes
import os
import re
import signal
import struct
import sys
import time
from collections import namedtuple
from contextlib import suppress

PTRACE_DETACH, PTRACE_GETREGSET, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4204, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000  # __WALL
NT_PRSTATUS, NT_PRPSINFO, NT_AUXV, NT_FILE = 1, 3, 6, 0x46494C45
ET_CORE, PT_LOAD, PT_NOTE, READ_WRITE = 4, 1, 4, 6
HEADER_BYTES, ENTRY_BYTES = 64, 56
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
STACK_BYTES = 256 * 1024
# A leaf function on x86-64 may keep data below its stack pointer.
RED_ZONE_BYTES = 128

# The ELF machine, the number of registers, and where the stack pointer and the program counter
# are among them (sys/user.h).
Cpu = namedtuple("Cpu", "machine registers sp pc")
CPUS = {"x86_64": Cpu(62, 27, 19, 16), "aarch64": Cpu(183, 34, 31, 32)}
Mapping = namedtuple("Mapping", "start end offset path executable")

libc = ctypes.CDLL(None, use_errno=True)
libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


def ptrace(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    if libc.ptrace(request, tid, address, data):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def stat_fields(directory: str) -> list[bytes]:
    return read(f"{directory}/stat").rpartition(b") ")[2].split()


def kill_self_after(seconds: float) -> None:
    """The agent cannot signal us under sudo, and only SIGKILL ends a tracer that is stopped.

    The timer does not survive exec.
    """
    timers, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    event = struct.pack("Qii48x", 0, signal.SIGKILL, 0)
    expiry = struct.pack("4q", 0, 0, int(seconds), int(seconds % 1 * 1e9))
    created = timers.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    if not created or timers.timer_settime(timer, 0, expiry, None):
        sys.exit("no timer could be set to limit the pause")


class Snapshot:
    def __init__(self, pid: int, cpu: Cpu) -> None:
        self.pid, self.cpu = pid, cpu
        self.registers: dict[int, list[int]] = {}
        self.segments: dict[int, bytes] = {}
        self.mappings = []
        for line in read(f"/proc/{pid}/maps").splitlines():
            span, mode, offset, _, _, *path = line.split(None, 5)
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            self.mappings.append(Mapping(start, end, int(offset, 16), b"".join(path), b"x" in mode))
        self._memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)

    def copy_threads(self) -> None:
        """Each thread is held only while its own stack is copied."""
        interrupted = set()
        for tid in map(int, os.listdir(f"/proc/{self.pid}/task")):
            with suppress(FileNotFoundError, ProcessLookupError):
                if not self._copy_without_stopping(tid):
                    ptrace(PTRACE_SEIZE, tid)
                    interrupted.add(tid)
                    ptrace(PTRACE_INTERRUPT, tid)
        while interrupted:
            # With WNOWAIT, a signal that stopped the thread is still delivered if we die here.
            event = os.waitid(os.P_ALL, 0, os.WSTOPPED | os.WEXITED | os.WNOWAIT | WAIT_FOR_THREADS)
            assert event
            interrupted.discard(event.si_pid)
            if event.si_code == os.CLD_TRAPPED:
                self._copy_and_release(event.si_pid, event.si_status)
            else:
                os.waitpid(event.si_pid, WAIT_FOR_THREADS)

    def _copy_without_stopping(self, tid: int) -> bool:
        """A thread in uninterruptible sleep cannot stop, but /proc has its two main registers."""
        task = f"/proc/{self.pid}/task/{tid}"
        state = stat_fields(task)[0]
        call = read(f"{task}/syscall").split() if state == b"D" else []
        if len(call) > 2:
            registers = [0] * self.cpu.registers
            registers[self.cpu.sp], registers[self.cpu.pc] = int(call[-2], 16), int(call[-1], 16)
            self._keep(tid, registers)
        return len(call) > 2 or state in b"ZX"

    def _copy_and_release(self, tid: int, status: int) -> None:
        registers = (ctypes.c_uint64 * self.cpu.registers)()
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
        ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, ctypes.addressof(vector))
        self._keep(tid, list(registers))
        # Without a ptrace event in the high byte, a signal was on its way and must be passed on.
        ptrace(PTRACE_DETACH, tid, 0, 0 if status >> 8 else status)

    def _keep(self, tid: int, registers: list[int]) -> None:
        self.registers[tid] = registers
        top = registers[self.cpu.sp]
        for mapping in self.mappings:
            if mapping.start <= top < mapping.end:
                start = max((top - RED_ZONE_BYTES) // PAGE_BYTES * PAGE_BYTES, mapping.start)
                self.copy(start, min(mapping.end - start, STACK_BYTES))

    def copy(self, start: int, size: int) -> None:
        self.segments[start] = os.pread(self._memory, size, start)

    def files_in_use(self) -> list[Mapping]:
        """The mappings of each file that the stacks point into. Others only slow a sampler."""
        words = {registers[self.cpu.pc] for registers in self.registers.values()}
        words = words.union(*(memoryview(stack).cast("Q") for stack in self.segments.values()))
        pages = {word // PAGE_BYTES for word in words}
        used = {os.readlink(f"/proc/{self.pid}/exe".encode())} | {
            mapping.path
            for mapping in self.mappings
            if mapping.executable
            and not pages.isdisjoint(range(mapping.start // PAGE_BYTES, mapping.end // PAGE_BYTES))
        }
        return [m for m in self.mappings if m.path in used and m.path.startswith(b"/")]

    def copy_headers(self, files: list[Mapping]) -> None:
        """What a sampler identifies a file by, and the vDSO, which is in no file."""
        for mapping in self.mappings:
            if mapping.path == b"[vdso]":
                self.copy(mapping.start, mapping.end - mapping.start)
        for mapping in files:
            if not mapping.offset:
                self.copy(mapping.start, PAGE_BYTES)


def note(kind: int, content: bytes) -> bytes:
    return struct.pack("III8s", 5, len(content), kind, b"CORE") + content + bytes(-len(content) % 4)


def core_file(snapshot: Snapshot, files: list[Mapping]) -> bytes:
    """As Linux writes one (fs/binfmt_elf.c), with no memory but the snapshot's."""
    notes = b""
    for tid, registers in sorted(snapshot.registers.items()):
        notes += note(NT_PRSTATUS, struct.pack(f"32xi76x{len(registers)}Q8x", tid, *registers))
    notes += note(NT_PRPSINFO, struct.pack("24xi108x", snapshot.pid))
    notes += note(NT_AUXV, read(f"/proc/{snapshot.pid}/auxv"))
    table = [len(files), PAGE_BYTES]
    table += [number for m in files for number in (m.start, m.end, m.offset // PAGE_BYTES)]
    names = b"".join(mapping.path + b"\0" for mapping in files)
    notes += note(NT_FILE, struct.pack(f"{len(table)}Q", *table) + names)

    parts = [(PT_NOTE, 0, notes), *((PT_LOAD, *pair) for pair in sorted(snapshot.segments.items()))]
    core = struct.pack("16sHHI", b"\x7fELF\2\1\1", ET_CORE, snapshot.cpu.machine, 1)
    core += struct.pack("8xQ12xHHH6x", HEADER_BYTES, HEADER_BYTES, ENTRY_BYTES, len(parts))
    offset = HEADER_BYTES + ENTRY_BYTES * len(parts)
    for kind, address, content in parts:
        size = len(content)
        core += struct.pack("II6Q", kind, READ_WRITE, offset, address, 0, size, size, 1)
        offset += size
    return core + b"".join(content for _, _, content in parts)


def gdb_arguments(core: str, program: str, files: list[Mapping]) -> list[str]:
    # The values of a frame's arguments are the user's data.
    settings = ["auto-load off", "debuginfod enabled off", "print frame-arguments none"]
    arguments = ["-nx", "-batch", *(word for one in settings for word in ("-iex", f"set {one}"))]
    # The loader's list of libraries is not in the snapshot.
    for mapping in files:
        path = os.fsdecode(mapping.path)
        if not mapping.offset and path != program:
            quoted = re.sub(r"([^\w/.-])", r"\\\1", path)
            arguments += ["-ex", f"add-symbol-file {quoted} -o {mapping.start}"]
    return [*arguments, "-ex", "thread apply all bt 40", program, "-c", core]


def take(pid: int, started: str, limit_s: float) -> Snapshot:
    if os.uname().machine not in CPUS:
        sys.exit(f"stacks cannot be read on {os.uname().machine}")
    if stat_fields(f"/proc/{pid}")[19].decode() != started:
        sys.exit("the rank has ended")
    if b"TracerPid:\t0\n" not in read(f"/proc/{pid}/status"):
        sys.exit("a debugger is attached to it")
    snapshot = Snapshot(pid, CPUS[os.uname().machine])
    kill_self_after(limit_s)
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("a thread was too slow to stop"))
    signal.setitimer(signal.ITIMER_REAL, limit_s * 0.9)
    snapshot.copy_threads()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return snapshot


def main(pid: int, started: str, sampler: str, limit_s: float, sudo: bool) -> None:
    """`started` is the start time in /proc/PID/stat, which a reused pid would not have."""
    try:
        snapshot = take(pid, started, limit_s)
        files = snapshot.files_in_use()
        snapshot.copy_headers(files)
        # A rank in a container has files of its own.
        root = "" if os.path.samefile(f"/proc/{pid}/root", "/") else f"/proc/{pid}/root"
        files = [mapping._replace(path=root.encode() + mapping.path) for mapping in files]
        program = root + os.readlink(f"/proc/{pid}/exe")
        descriptor = libc.memfd_create(b"core", 0)
        with open(descriptor, "wb", closefd=False) as file:
            file.write(core_file(snapshot, files))
    except OSError as error:
        sys.exit(error.strerror)
    if sudo:
        # The sampler needs no root, and without it the agent can end it.
        os.setgroups(os.getgrouplist(os.environ["SUDO_USER"], int(os.environ["SUDO_GID"])))
        os.setgid(int(os.environ["SUDO_GID"]))
        os.setuid(int(os.environ["SUDO_UID"]))
    core = f"/proc/self/fd/{descriptor}"
    if os.path.basename(sampler) == "gdb":
        os.execv(sampler, [sampler, *gdb_arguments(core, program, files)])
    os.execv(sampler, [sampler, "core", "--no-color", "--native-all", core, program])
