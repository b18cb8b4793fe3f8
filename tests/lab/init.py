"""PID 1 of a lab machine: arranges its files, reaps orphans, and ends when its input closes."""

import contextlib
import ctypes
import json
import os
import signal
import sys

_BIND, _MOVE, _RECURSIVE = 0x1000, 0x2000, 0x4000
_libc = ctypes.CDLL(None, use_errno=True)


def mount(source, target, kind="", options="", flags=0):
    if _libc.mount(source.encode(), target.encode(), kind.encode(), flags, options.encode()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), target)


def bind(source, target):
    mount(source, target, flags=_BIND | _RECURSIVE)


def empty(target, keep=()):
    """Cover a directory with a fresh one, in which only the directories in `keep` remain."""
    kept = {path: os.open(path, os.O_PATH) for path in keep if path.startswith(target + "/")}
    mount("tmpfs", target, "tmpfs")
    for path, descriptor in kept.items():
        os.makedirs(path, exist_ok=True)
        bind(f"/proc/self/fd/{descriptor}", path)
        os.close(descriptor)


def own_root(staging):
    """The same tree under a root directory of its own, to which /Applications can be added."""
    mount("tmpfs", staging, "tmpfs", "mode=755")
    for entry in os.scandir("/"):
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), staging + entry.path)
        elif entry.is_dir():
            os.mkdir(staging + entry.path)
            bind(entry.path, staging + entry.path)
    os.chdir(staging)
    mount(".", "/", flags=_MOVE)
    os.chroot(".")


def overlay(layers, target, scratch):
    """The first layer is on top. What is written goes to `scratch`."""
    os.makedirs(f"{scratch}/upper")
    os.makedirs(f"{scratch}/work")
    options = f"lowerdir={':'.join(layers)},upperdir={scratch}/upper,workdir={scratch}/work"
    mount("overlay", target, "overlay", options)


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


def program(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    # Writing through a link would replace the program that it leads to.
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)
    write(path, text)
    os.chmod(path, 0o755)


def start(*argv):
    os.posix_spawn(
        argv[0],
        argv,
        {},
        file_actions=[(os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_RDWR, 0) for n in (0, 1, 2)],
        setsigdef=[signal.SIGCHLD, signal.SIGPIPE],
    )


_OWN_STEPS = (mount, bind, empty, own_root, overlay, write, program, start)
STEPS = {step.__name__: step for step in (*_OWN_STEPS, os.makedirs, os.remove, os.symlink)}


def main():
    os.umask(0o022)
    # The kernel reaps the children of a process that ignores them.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    outer_pid = os.readlink("/proc/self")
    for name, *arguments in json.loads(sys.stdin.readline()):
        STEPS[name](*arguments)
    print(outer_pid, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
