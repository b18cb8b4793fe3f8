"""Prints what exo on this node knows: one line of JSON, then the useful lines of its log.

Both exo's API and its log hold prompts, so only what is named here leaves the node.
"""

from __future__ import annotations

import glob
import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from datetime import datetime, timedelta

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

DEFAULT_PORT = 52415
# /state itself, /state/tasks and /events hold prompts and answers.
PARTS = ("topology", "nodeNetwork", "nodeIdentities", "instances", "runners")
ANSWER_S = 3.0
ANSWER_BYTES = 4 << 20
CHUNK_BYTES = 1 << 20
LINE_BYTES = 8000
KEPT_LINES = 400
# Columns of /proc/net/tcp, and the state of a listener there.
LOCAL_ADDRESS, STATE, INODE = 1, 3, 9
TCP_LISTEN = "0A"

PYTHON = r"(?:/.*/|\S*/)?[Pp]ython[\d.]*t?(?: -[bBEIOsSu]+)*"
# The app's binary, a script of an environment, or the module. Not `vim exo`, nor `uv run exo`.
EXO = re.compile(
    rf"(?:(?P<python>{PYTHON}) (?:-m exo(?:\.main)?|(?P<script>(?:/.*/|\S*/)?exo))"
    r"|(?P<binary>(?:/(?:(?! [/-]).)*/|\S*/)?exo))(?P<options> -.*)?"
)
# shared/logging.py. A traceback's last line has no such start.
RECORD = re.compile(
    rb"\n(?:\[ (\d{4}-\d\d-\d\d [\d:]{8})\.\d+ \| [A-Z]+ *\| ([\w.]+:[\w<>]+):\d+ \] "
    rb"|ValueError: )([^\n]*)"
)
OF_A_RUNNER = re.compile(
    r"rank \d+ (?:hostfile:|MLX_\w+:) .*|Rank \d+ mlx distributed initialization complete"
    r"|Fast synch flag: \d|Single device used|Runner supervisor shutting down"
    r"|runner (?:created|connect\w+|load\w+|warming up|ready|running|shutting down)$"
    r"|Runner (?:terminated|\S+ crashed with critical exception).{0,300}"
    r"|Instance \S+ exceeded \d+ retries"
)
OF_MLX = re.compile(
    r"Runner stderr: .{0,200}?(?:\[(?:ring\]|jaccl\]|METAL\]|metal::)|Exception in thread).{0,300}"
)
# A serving runner goes back and forth between these, so only the last of a series is kept.
SERVING_STATES = ("runner ready", "runner running")


def read(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, errors="replace") as file:
                return file.read(1 << 22)
    return ""


def output(*argv: str) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(argv, capture_output=True, timeout=5).stdout.decode(errors="replace")
    return ""


def exo_command(pid: int, is_mac: bool) -> re.Match[str] | None:
    """None for exo's helpers too, which in the app are the same binary."""
    if is_mac:
        command = output("ps", "-ww", "-o", "command=", "-p", str(pid))
    else:
        command = read(f"/proc/{pid}/cmdline").replace("\0", " ")
    is_helper = re.search(r" (?:-c|--multiprocessing-fork)\b", command)
    found = None if is_helper else EXO.fullmatch(command.strip()[:2000])
    # Other programs have that name too. PyInstaller's builds keep their files in _internal.
    binary = found and found["binary"]
    if binary and ".app/Contents/" not in binary:
        return found if os.path.isdir(binary.removesuffix("exo") + "_internal") else None
    return found


def holds_alone(pid: int, port: int, is_mac: bool) -> bool:
    """Whether a connection to that port on loopback can reach this process only."""
    if is_mac:
        holders, holder = set(), ""
        for line in output("lsof", "-nP", "-iTCP", "-sTCP:LISTEN", "-Fpn").splitlines():
            holder = line[1:] if line.startswith("p") else holder
            if line in (f"n*:{port}", f"n127.0.0.1:{port}"):
                holders.add(holder)
        return holders == {str(pid)}
    rows = [row.split() for row in (read("/proc/net/tcp") + read("/proc/net/tcp6")).splitlines()]
    listeners = {
        f"socket:[{row[INODE]}]"
        for row in rows
        if row[STATE] == TCP_LISTEN and row[LOCAL_ADDRESS].endswith(f"{port:04X}")
    }
    own = set()
    for path in glob.glob(f"/proc/{pid}/fd/*"):
        with suppress(OSError):
            own.add(os.readlink(path))
    return bool(listeners) and listeners <= own


def get(port: int, path: str) -> Any:
    """By hand, since urllib would follow a redirect, obey a proxy, and outwait a trickle."""
    deadline, answer = time.monotonic() + ANSWER_S, bytearray()
    with socket.create_connection(("127.0.0.1", port), ANSWER_S) as connection:
        connection.sendall(f"GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n".encode())
        while part := connection.recv(65536):
            answer += part
            if len(answer) > ANSWER_BYTES:
                raise OSError(f"its answer to {path} is too large")
            connection.settimeout(max(deadline - time.monotonic(), 0.001))
            if time.monotonic() > deadline:
                raise socket.timeout("timed out")
    head, _, body = answer.partition(b"\r\n\r\n")
    status = re.match(rb"HTTP/\S+ (\d{3})", head)
    if status and status[1] == b"404":
        raise OSError(f"it has no {path}, which came with exo 1.0.70")
    if not status or status[1] != b"200":
        raise OSError(f"it refused {path}")
    return json.loads(body)


def untagged(value: dict[str, Any]) -> tuple[str, Any]:
    """utils/pydantic_ext.py wraps each variant in its class's name."""
    return next(iter(value.items()))


def short(text: object) -> str:
    return str(text or "").strip().partition("\n")[0][:300]


def member(node: str, state: dict[str, Any]) -> dict[str, Any]:
    identity = state["nodeIdentities"].get(node, {})
    interfaces = state["nodeNetwork"].get(node, {}).get("interfaces", ())
    edges = (e for to in state["topology"]["connections"].values() for e in to.get(node, ()))
    dialled = " ".join(edge.get("sinkMultiaddr", {}).get("address", "") for edge in edges)
    return {
        "id": node,
        "device": short(identity.get("friendlyName")),
        "system": short(identity.get("osBuildVersion")),
        "links": {
            short(i["ipAddress"]): short(i.get("interfaceType"))
            for i in interfaces
            if ":" not in i["ipAddress"]
        },
        "answered": sorted(set(re.findall(r"/ip4/([\d.]+)", dialled))),
    }


def runners(state: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Those of instances that exist: the states of others linger."""
    for instance_id, tagged in state["instances"].items():
        kind, instance = untagged(tagged)
        shards = instance["shardAssignments"]
        for node, runner in shards["nodeToRunner"].items():
            sharding, shard = untagged(shards["runnerToShard"][runner])
            layers = shard.get("endLayer", 0) - shard.get("startLayer", 0)
            status, details = untagged(state["runners"].get(runner, {"": {}}))
            hosts = instance.get("hostsByNode", {}).get(node, ())
            matrix = dict(enumerate(instance.get("jacclDevices", ())))
            # Their `evidence` is whatever the runner printed last.
            causes = [short(untagged(d)[1]["message"]) for d in details.get("diagnostics", ())]
            yield {
                "instance": instance_id,
                "kind": kind,
                "model": short(shards["modelId"]),
                "node": node,
                "rank": shard["deviceRank"],
                "size": shard["worldSize"],
                "ring": [f"{host['ip']}:{host['port']}" for host in hosts],
                "coordinator": instance.get("jacclCoordinators", {}).get(node, ""),
                "devices": matrix.get(shard["deviceRank"], []),
                "state": status,
                "error": short(details.get("errorMessage")),
                "causes": causes[-3:],
                "layers": layers if sharding.startswith("Pipeline") else 0,
            }


def ask_api(pid: int, options: str, is_mac: bool) -> dict[str, Any]:
    given = re.search(r" --api-port[ =](\d{1,5})\b", options)
    port = int(given[1]) if given else DEFAULT_PORT
    if not holds_alone(pid, port, is_mac):
        return {"problem": f"exo is not seen to be the only listener on port {port}"}
    try:
        own = get(port, "/node_id")
        state = {part: get(port, f"/state/{part}") for part in PARTS}
        members = [member(node, state) for node in state["topology"]["nodes"]]
        return {"id": own, "members": members, "runners": list(runners(state))}
    except OSError as error:
        return {"problem": error.strerror or str(error)}
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration, RuntimeError):
        return {"problem": "its answers are not in a form that this release knows"}


def commit_of(checkout: str) -> str:
    head = read(f"{checkout}/.git/HEAD").strip()
    if head.startswith("ref: "):
        ref = head.removeprefix("ref: ")
        packed = re.search(rf"(?m)^\w+ {re.escape(ref)}$", read(f"{checkout}/.git/packed-refs"))
        head = read(f"{checkout}/.git/{ref}") or (packed[0] if packed else "")
    return head[:9] if re.match("[0-9a-f]{40}", head) else ""


def if_trusted(program: str) -> str:
    """It is going to be run, and any user can start a process that looks like exo."""
    with suppress(OSError):
        owners = {os.lstat(path).st_uid for path in (program, os.path.dirname(program))}
        return program if owners <= {0, os.getuid()} else ""
    return ""


def installation(command: re.Match[str], cwd: str) -> dict[str, str]:
    if command["binary"]:
        binary = os.path.normpath(os.path.join(cwd, command["binary"]))
        plist = read(binary.partition("/Resources/")[0] + "/Info.plist")
        release = re.search(r"CFBundleShortVersionString</key>\s*<string>([\w.+-]{1,40})<", plist)
        return {"python": if_trusted(binary), "release": release[1] if release else ""}
    # A framework's Python shows itself, not the environment's link that started it.
    places = [os.path.dirname(command["script"] or command["python"]) or ".venv/bin", ".venv/bin"]
    places = [os.path.normpath(os.path.join(cwd, place)) for place in places]
    place = next((p for p in places if os.path.isfile(f"{p}/../pyvenv.cfg")), places[0])
    return {"python": if_trusted(f"{place}/python3"), "commit": commit_of(f"{place}/../..")}


def records(path: str) -> Iterator[tuple[bytes, bytes, bytes]]:
    """The time, place and first line of each, in constant memory."""
    with open(path, "rb") as file:
        rest = b"\n"
        while chunk := file.read(CHUNK_BYTES):
            whole, _, last = (rest + chunk).rpartition(b"\n")
            yield from RECORD.findall(whole)
            rest = b"\n" + last[:LINE_BYTES]


def sift(path: str, view: dict[str, Any]) -> list[str]:
    """The log's useful lines. A refused placement and the namespace go into `view`."""
    # Apart, so that a flood of MLX's errors cannot push the placement out.
    ours: deque[tuple[int, str]] = deque(maxlen=KEPT_LINES)
    of_mlx: deque[tuple[int, str]] = deque(maxlen=KEPT_LINES)
    prompted = refused = ""
    placing = False
    for number, record in enumerate(records(path)):
        stamp, place, text = (part[:LINE_BYTES].decode(errors="replace").strip() for part in record)
        if not stamp:
            if refused:
                view["refusal"] = {"time": refused, "reason": short(text)}
            continue
        # A log that someone pasted into a prompt is older than the prompt.
        if stamp < prompted:
            continue
        refused = stamp if placing and text == "Error in command processor" else ""
        if place.endswith(":apply_chat_template"):
            with suppress(ValueError, OverflowError):
                prompted = str(datetime.fromisoformat(stamp) - timedelta(seconds=2))
        elif text.startswith("Executing command: "):
            command = text.removeprefix("Executing command: ")
            placing = command.startswith(("PlaceInstance", "CreateInstance"))
            view["refusal"] = None if placing else view.get("refusal")
        elif re.match(r"EXO_(?:LIBP2P|ZENOH)_NAMESPACE: ", text):
            # It is the key to the cluster's network.
            view["namespace"] = hashlib.sha256(text.encode()).hexdigest()[:4]
        elif kept := OF_A_RUNNER.match(text):
            if text in SERVING_STATES and ours and ours[-1][1].endswith(SERVING_STATES):
                ours.pop()
            ours.append((number, f"[ {stamp} ] {kept[0]}"))
        elif kept := OF_MLX.match(text):
            of_mlx.append((number, f"[ {stamp} ] {kept[0]}"))
    return [line for _, line in sorted([*ours, *of_mlx])]


def main(candidates: list[tuple[int, str]], log: str, is_mac: bool) -> None:
    """`candidates` has the pid and the directory of each process that may be exo."""
    signal.alarm(60)
    view: dict[str, Any] = {}
    for pid, cwd in candidates:
        if "id" not in view and (command := exo_command(pid, is_mac)):
            view = {"pid": pid, **installation(command, cwd)}
            view.update(ask_api(pid, command["options"] or "", is_mac))
    lines, log = [], os.path.expanduser(log)
    # Reading a pipe would steal its data.
    if os.path.isfile(log):
        with suppress(OSError):
            lines = sift(log, view)
    view["time"] = time.strftime("%Y-%m-%d %H:%M:%S")
    text = "\n".join(["", "exo-view " + json.dumps(view, ensure_ascii=False), *lines, ""])
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.flush()
    os._exit(0)
