"""`sample`: the process's real frames from one pystack snapshot, with macOS's leaves."""

import os
import re
import subprocess

from tests.lab.mac.tools.node import SCRATCH, fail, not_imitated, settings, uses_rdma

_OPTIONS = ("-wait", "-mayDie", "-fullPaths", "-e", "-file")
_FRAME = re.compile(r'\((C|Python)\) File ".*?", line \d+, in (.*?)(?: \((\S+)\))?$', re.M)
_INTERPRETER = ("_PyEval_EvalFrameDefault", "Python")
_KERNEL = "libsystem_kernel.dylib"
_THREADS = "libsystem_pthread.dylib"
_CONDITION = [("_pthread_cond_wait", _THREADS), ("__psynch_cvwait", _KERNEL)]
_SHARED_EVENT = [
    ("-[IOSurfaceSharedEvent waitUntilSignaledValue:timeoutMS:]", "IOSurface"),
    ("iokit_user_client_trap", "IOKit"),
]
_LEAVES = (
    ("cond_|futex|sem_|^syscall", _CONDITION),
    ("recv", [("__recvfrom", _KERNEL)]),
    ("send", [("__sendto", _KERNEL)]),
    ("accept", [("__accept", _KERNEL)]),
    ("connect", [("__connect", _KERNEL)]),
    ("nanosleep", [("nanosleep", "libsystem_c.dylib"), ("__semwait_signal", _KERNEL)]),
    ("mutex", [("pthread_mutex_lock", _THREADS)]),
    ("read", [("read", _KERNEL)]),
)


def _snapshot(pid):
    # pystack needs a /proc, which it gets in a mount namespace of its own.
    argv = ["unshare", "--mount-proc", settings("mac").controller_python, "-m", "pystack"]
    argv += ["remote", "--no-color", "--native-all", pid]
    env = {"PATH": "/usr/bin", "PYTHONPATH": f"{SCRATCH}/linux/site-packages"}
    output = subprocess.run(argv, env=env, capture_output=True, text=True).stdout
    threads = re.split(r"Traceback for thread (\d+)", output)[1:]
    return sorted(zip(map(int, threads[::2]), map(_FRAME.findall, threads[1::2])))


def _as_on_macos(found):
    """sample shows no Python function names."""
    frames = [
        (name, os.path.basename(library)) if language == "C" else _INTERPRETER
        for language, name, library in found
    ]
    system_calls = []
    while frames and frames[-1][1].startswith(("libc.so", "libpthread")):
        system_calls.append(frames.pop()[0])
    leaf = next((f for words, f in _LEAVES if re.search(words, " ".join(system_calls))), [])
    waits = [i for i, (name, _) in enumerate(frames) if name.startswith("mlx::core::Event::wait(")]
    if waits and leaf is _CONDITION:
        frames, leaf = frames[: waits[-1] + 1], _SHARED_EVENT
    own = [(name, library) for name, library in frames if not library.startswith("libc.so")]
    return [(name, re.sub(r"\.so\b.*", ".dylib", library)) for name, library in own] + leaf


def _as_jaccl(frames):
    """Its stream thread polls by itself, with no socket workers."""
    for index, (name, _) in enumerate(frames):
        if call := re.search(r"RingGroup::(all_reduce|all_gather|send|recv)\b", name):
            mesh = (f"jaccl::MeshImpl::{call[1]}()", "libjaccl.dylib")
            return [*frames[:index], mesh, ("tbt_poll_cq", "libthunderboltrdma.dylib")]
    return _CONDITION if re.search("SocketThread|ThreadPool", str(frames)) else frames


def sample(arguments):
    for option in (word for word in arguments if word.startswith("-") and word not in _OPTIONS):
        fail(f"sample: unknown option {option}")
    if "-file" not in arguments:
        not_imitated("a report left in /tmp")
    pid, seconds, interval_ms = arguments[:3]
    threads = _snapshot(pid) if settings("mac").may_sample else []
    if not threads:
        fail(f"sample cannot examine process {pid} for unknown reasons; try sudo.", 255)
    count = int(seconds) * 1000 // int(interval_ms)
    lines = [f"Analysis of sampling python (pid {pid}) every {interval_ms} milliseconds"]
    lines += [f"Process:         python [{pid}]", "Analysis Tool:   /usr/bin/sample", "----", ""]
    lines.append("Call graph:")
    for number, found in threads:
        is_main = number == int(pid)
        queue = "   DispatchQueue_1: com.apple.main-thread  (serial)" if is_main else ""
        lines.append(f"    {count} Thread_{number}{queue}")
        mark = " " if number == threads[-1][0] else "+"
        root = ("start", "dyld") if is_main else ("thread_start", _THREADS)
        frames = _as_jaccl(_as_on_macos(found)) if uses_rdma(pid) else _as_on_macos(found)
        for depth, (name, library) in enumerate([root, *frames]):
            place = f"(in {library}) + {depth * 4 + 8}  [{0x104000000 + depth * 64:#x}]"
            lines.append(f"    {mark} {'  ' * depth}{count} {name}  {place}")
    lines += ["", "Total number in stack (recursive counted multiple, when >=5):", ""]
    with open(arguments[arguments.index("-file") + 1], "w") as report:
        report.write("\n".join(lines))
