"""The one process that ringdoctor keeps on a node, for as long as its input stays open.

It reads one JSON request per line and answers each under the same id. It interprets nothing,
writes no file and never imports mlx.
"""

from __future__ import annotations

import errno
import glob
import json
import os
import re
import select
import signal
import socket
import stat
import subprocess
import sys
import threading
import time
from contextlib import suppress

TYPE_CHECKING = False  # Importing typing would cost every node several milliseconds.
if TYPE_CHECKING:
    from typing import Any

    Message = dict[str, Any]

LEASE_S = 30.0
GRACE_S = 2.0
RTT_ROUNDS = 5
# Many full-size packets at any MTU.
BULK_BYTES = 64 * 1024


def error_name(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "EAI_NONAME"
    return errno.errorcode.get(error.errno or errno.ETIMEDOUT, str(error.errno))


def kept(text: str, pattern: str | None) -> str:
    """Only the matches leave the node, so that secrets and bulk stay on it."""
    return text if pattern is None else "\n".join(re.findall(pattern, text))


def receive(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        part = connection.recv(size - len(data))
        if not part:
            raise OSError(errno.ECONNRESET, "closed early")
        data += part
    return data


def in_thread(target: Any, *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


def feed(descriptor: int, data: bytes) -> None:
    """Blocks while the child does not read, so it needs a thread and a descriptor of its own."""
    with suppress(OSError), open(descriptor, "wb") as pipe:
        pipe.write(data)


def end_child(child: subprocess.Popen[bytes], grace_s: float) -> None:
    """Closed input asks a probe to drain. Signals follow only if it does not."""
    assert child.stdin
    with suppress(OSError):
        child.stdin.close()
    for wait_s, then in ((grace_s, signal.SIGTERM), (0.5, signal.SIGKILL), (1.5, None)):
        with suppress(subprocess.TimeoutExpired):
            child.wait(wait_s)
            return
        if then:
            with suppress(OSError):
                os.killpg(child.pid, then)


class Agent:
    def __init__(self, output: int, max_output_bytes: int) -> None:
        self._output = output
        self._max_bytes = max_output_bytes
        self._writing = threading.Lock()
        self._starting = threading.Lock()
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._listeners: list[tuple[threading.Thread, socket.socket]] = []
        self._lock_socket: socket.socket | None = None
        self._path = os.environ.get("PATH", "") + ":/usr/sbin:/sbin:/usr/bin:/bin"

    def serve(self, requests: int) -> None:
        """Return when the controller closes the stream or falls silent."""
        pending = b""
        while select.select([requests], [], [], LEASE_S)[0]:
            data = os.read(requests, 65536)
            if not data:
                return
            *lines, pending = (pending + data).split(b"\n")
            for line in lines:
                in_thread(self._answer, json.loads(line))

    def end_children(self) -> None:
        self._starting.acquire()  # Never released: nothing may start from here on.
        for thread in [in_thread(end_child, c, GRACE_S) for c in list(self._children.values())]:
            thread.join()

    def _send(self, message: Message) -> None:
        data = json.dumps(message).encode() + b"\n"
        with self._writing, suppress(OSError):
            while data:
                data = data[os.write(self._output, data) :]

    def _answer(self, request: Message) -> None:
        try:
            reply = getattr(self, "do_" + request["op"])(request)
        except OSError as error:
            reply = {"errno": error_name(error)}
        except Exception as error:
            reply = {"errno": repr(error)}
        self._send({"id": request["id"], "reply": reply})

    def do_ping(self, request: Message) -> Message:
        return {}

    def do_hello(self, request: Message) -> Message:
        return {
            "hostname": socket.gethostname(),
            "python": sys.executable,
            "env": {name: os.environ[name] for name in request["env"] if name in os.environ},
        }

    def do_which(self, request: Message) -> Message:
        """The first executable of each name, on the PATH or in the given directories."""
        directories = self._path.split(":") + list(map(os.path.expanduser, request["also"]))
        found: dict[str, str] = {}
        for name in request["names"]:
            for path in (os.path.join(directory, name) for directory in directories):
                if os.path.isfile(path) and os.access(path, os.X_OK):
                    found.setdefault(name, path)
        return {"files": found}

    def do_resolve(self, request: Message) -> Message:
        return {"text": socket.gethostbyname(request["name"])}

    def do_read(self, request: Message) -> Message:
        """Files and links by glob. What cannot be read is left out."""
        files: dict[str, str] = {}
        room = self._max_bytes
        for pattern in request.get("links", ()):
            for path in glob.glob(pattern):
                with suppress(OSError):
                    files[path] = os.fsencode(os.readlink(path)).decode(errors="replace")
        for pattern in request.get("files", ()):
            for path in glob.glob(os.path.expanduser(pattern)):
                with suppress(OSError):
                    text = self._read_file(path, request)
                    if text is not None and len(text) <= room:
                        files[os.fsencode(path).decode(errors="replace")] = text
                        room -= len(text)
        return {"files": files}

    def _read_file(self, path: str, request: Message) -> str | None:
        status = os.stat(path)
        # Reading a pipe or a terminal would steal a rank's data.
        if not stat.S_ISREG(status.st_mode):
            return None
        if "max_age_s" in request and time.time() - status.st_mtime > request["max_age_s"]:
            return None
        if request.get("size_only"):
            return str(status.st_size)
        with open(path, "rb") as file:
            if status.st_size > request.get("tail_bytes", status.st_size):
                file.seek(-request["tail_bytes"], os.SEEK_END)
            # The small read first spares each tiny /proc file a buffer of the full limit.
            data = file.read(65536)
            if len(data) == 65536:
                data += file.read(self._max_bytes - 65536)
        if request.get("containing", "").encode() not in data:
            return None
        return kept(data.decode(errors="replace"), request.get("keep"))

    def do_run(self, request: Message) -> Message:
        """Run a command to its end. With `stream`, its lines are sent as they come."""
        env = {**os.environ, "PATH": self._path, "LC_ALL": "C", **request.get("env", {})}
        with self._starting:
            child = self._children[request["id"]] = subprocess.Popen(
                [os.path.expanduser(request["argv"][0]), *request["argv"][1:]],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={name: value for name, value in env.items() if value is not None},
                start_new_session=True,
            )
        assert child.stdin and child.stdout and child.stderr
        with child.stdout, child.stderr:
            if request.get("input"):
                in_thread(feed, os.dup(child.stdin.fileno()), request["input"].encode())
            if not request.get("stream"):
                child.stdin.close()
            text, error, cut = self._pump(child, request)
            end_child(child, 0 if cut else GRACE_S)
        if child.returncode is None:
            cut = "unkillable"
        else:
            del self._children[request["id"]]
        return {
            "status": None if cut else child.returncode,
            "text": kept(text, request.get("keep")),
            "error": error[-65536:],
            "cut": cut,
        }

    def _pump(self, child: subprocess.Popen[bytes], request: Message) -> tuple[str, str, str]:
        assert child.stdout and child.stderr
        names = {child.stdout.fileno(): "text", child.stderr.fileno(): "error"}
        buffers = {descriptor: bytearray() for descriptor in names}
        deadline = time.monotonic() + request["timeout_s"]
        still_open, cut = list(names), ""
        while still_open and not cut:
            ready = select.select(still_open, [], [], 0.25)[0]
            if not ready and child.poll() is not None:
                break  # A daemon that it started may keep the pipes open.
            for descriptor in ready:
                data, buffer = os.read(descriptor, 65536), buffers[descriptor]
                buffer += data
                if not data:
                    still_open.remove(descriptor)
                elif request.get("stream") and b"\n" in data:
                    end = buffer.rindex(b"\n") + 1
                    lines = buffer[:end].decode(errors="replace")
                    self._send({"id": request["id"], "lines": {names[descriptor]: lines}})
                    del buffer[:end]
                if len(buffer) > self._max_bytes:
                    cut = "flood"
            if time.monotonic() > deadline:
                cut = "timeout"
        text, error = (buffer.decode(errors="replace") for buffer in buffers.values())
        return text[: 4096 if cut == "flood" else None], error, cut

    def do_tell(self, request: Message) -> Message:
        child = self._children[request["child"]]
        assert child.stdin
        os.write(child.stdin.fileno(), request["input"].encode())
        return {}

    def do_end(self, request: Message) -> Message:
        child = self._children.get(request["child"])
        if child:
            end_child(child, request["grace_s"])
        return {"cut": "unkillable" if child and child.returncode is None else ""}

    def do_lock(self, request: Message) -> Message:
        """A lock that needs no file and ends with this process: a UDP port on loopback."""
        lock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        lock.bind(("127.0.0.1", request["port"]))
        self._lock_socket = lock
        return {}

    def do_listen(self, request: Message) -> Message:
        """Never with SO_REUSEPORT, which would share the port of a rank that waits on it."""
        if sys.platform != "linux":
            # BSD lets one address be bound beside another process's wildcard, and so take its peer.
            with self._starting, socket.socket() as wildcard:
                wildcard.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                wildcard.bind(("", request["port"]))
        listener = socket.socket()
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((request["address"], request["port"]))
        listener.listen(64)
        wake, woken = socket.socketpair()
        thread = in_thread(self._accept, listener, woken, request["nonce"].encode())
        self._listeners.append((thread, wake))
        return {}

    def _accept(self, listener: socket.socket, woken: socket.socket, nonce: bytes) -> None:
        with listener, woken:
            while woken not in select.select([listener, woken], [], [])[0]:
                with suppress(OSError):
                    in_thread(self._echo, listener.accept()[0], nonce)

    def _echo(self, connection: socket.socket, nonce: bytes) -> None:
        with connection, suppress(OSError):
            connection.settimeout(10)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.sendall(nonce)
            for size in [1] * RTT_ROUNDS + [BULK_BYTES]:
                connection.sendall(receive(connection, size))
            connection.recv(1)  # The dialler closes first, so no TIME_WAIT stays on the job's port.

    def do_unlisten(self, request: Message) -> Message:
        while self._listeners:
            thread, wake = self._listeners.pop()
            wake.close()
            thread.join()
        return {}

    def do_dial(self, request: Message) -> Message:
        """`stage` is how far the exchange with one of our own listeners got."""
        result: Message = {"stage": "connect"}
        with socket.socket() as connection:
            try:
                connection.settimeout(request["timeout_s"])
                connection.connect((request["address"], request["port"]))
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                result.update(stage="nonce", source=connection.getsockname()[0])
                if receive(connection, len(request["nonce"])).decode("latin-1") == request["nonce"]:
                    result["stage"] = "small"
                    result["rtt_ms"] = min(self._round_trip(connection) for _ in range(RTT_ROUNDS))
                    result["stage"] = "bulk"
                    connection.sendall(bytes(BULK_BYTES))
                    receive(connection, BULK_BYTES)
                    result["stage"] = "done"
            except OSError as error:
                result["errno"] = error_name(error)
        return {"text": json.dumps(result)}

    def _round_trip(self, connection: socket.socket) -> float:
        started = time.perf_counter()
        connection.sendall(b"?")
        receive(connection, 1)
        return round((time.perf_counter() - started) * 1000, 3)


def main(max_output_bytes: int) -> None:
    # Off descriptors 0 and 1, where a stray print or read would corrupt the protocol.
    requests, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())
    agent = Agent(replies, max_output_bytes)
    try:
        os.write(replies, b"ready\n")
        agent.serve(requests)
    finally:
        agent.end_children()
        os._exit(0)
