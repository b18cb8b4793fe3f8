"""Holds a node's private folder of traces for as long as its own input stays open.

It answers each line of input with one of JSON: what the ranks have written since the last.
"""

from __future__ import annotations

import glob
import json
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from typing import Any

ANSWER_WAIT_S = 0.5


class Followed:
    """One rank's trace."""

    def __init__(self, path: str, view: Any) -> None:
        self._path, self._view = path, view
        self._progress, self._moved_s = view.progress, time.monotonic()
        self._answers = -1

    def ask(self) -> None:
        """For its Python line. A rank that has ended no longer holds the pipe open."""
        with suppress(OSError):
            descriptor = os.open(self._path + ".ask", os.O_WRONLY | os.O_NONBLOCK)
            try:
                self._answers = self._view.answers
                os.write(descriptor, b"?")
            finally:
                os.close(descriptor)

    @property
    def owes_answer(self) -> bool:
        return bool(self._answers == self._view.answers)

    def news(self) -> dict[str, object]:
        view = self._view
        rank, run, pid, size = view.slot("process")
        # Before the lines, so that a rank that has ended is never short of its last ones.
        is_alive, ending, progress = is_running(pid), view.slot("ending"), view.progress
        if progress != self._progress:
            self._progress, self._moved_s = progress, time.monotonic()
        lines, lost = view.new_lines()
        # A loop repeats a few lines, so each is sent once.
        kinds: dict[bytes, int] = {}
        rows = [line.partition(b" ") for line in lines]
        order = [kinds.setdefault(rest, len(kinds)) for _, _, rest in rows]
        answered, self._answers = 0 <= self._answers < view.answers, -1
        is_evaluating = progress[0] % 2 == 1
        state = ("evaluating" if is_evaluating else "in Python") if is_alive else "gone"
        state, _, why = (ending or state).partition(": ")
        still_s = round(time.monotonic() - self._moved_s, 1)
        at = (view.slot("at") or "") if is_evaluating else ""
        python_line = (view.slot("line") or "") if answered else ""
        blind = why or view.slot("blind") or ""
        return {
            # The fields of `Trace`, in parse/trace.py, in their order.
            "trace": [rank, run, pid, size, state, still_s, at, python_line, blind, view.recent()],
            "kinds": [json.loads(rest) for rest in kinds],
            "order": order,
            "positions": [int(position) for position, _, _ in rows],
            "lost": lost,
        }


def is_running(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True


def serve(folder: str, make_view: Any) -> None:
    followed: dict[str, Followed] = {}
    print("[]", flush=True)
    for request in sys.stdin:
        for path in set(glob.glob(os.path.join(folder, "*.trace"))) - followed.keys():
            with suppress(OSError, ValueError):
                followed[path] = Followed(path, make_view(path))
        if request.strip() == "lines":
            for rank in followed.values():
                rank.ask()
            deadline_s = time.monotonic() + ANSWER_WAIT_S
            while any(r.owes_answer for r in followed.values()) and time.monotonic() < deadline_s:
                time.sleep(0.01)
        news = [rank.news() for rank in followed.values()]
        print(json.dumps(news, separators=(",", ":")), flush=True)


def make_folder(folder: str, files: dict[str, str]) -> None:
    """One machine may go by two names, and then it has two keepers."""
    try:
        os.mkdir(folder, 0o700)
    except FileExistsError:
        status = os.lstat(folder)
        if status.st_uid != os.getuid() or status.st_mode != 0o40700:
            raise
    for name, text in files.items():
        with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
            file.write(text)


def main(folder: str, files: dict[str, str]) -> None:
    ending = signal.SIGHUP, signal.SIGTERM, signal.SIGINT
    for number in ending:
        signal.signal(number, lambda *_: sys.exit())
    buffer: dict[str, Any] = {}
    exec(files["recorder_buffer.py"], buffer)
    try:
        make_folder(folder, files)
        serve(folder, buffer["View"])
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, ending)
        # A rank that is just starting may add a file meanwhile.
        for _ in range(3):
            shutil.rmtree(folder, ignore_errors=True)
