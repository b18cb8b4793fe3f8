"""Finding a node's MLX processes and reading their counters. Nothing here can disturb them."""

import os
import re
from collections.abc import Sequence

from ringdoctor.collect.node import Asked, Node
from ringdoctor.command_lines.listings import (
    PS_ROW,
    command_of_cmdline,
    command_of_joined,
    outline,
)
from ringdoctor.environment import ALLOWED
from ringdoctor.evidence import Evidence
from ringdoctor.facts.captures import Captures
from ringdoctor.facts.identity import is_exo, names_exo
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.facts.processes import find_processes, may_be_rank
from ringdoctor.limits import MAX_OUTPUT_BYTES
from ringdoctor.parse.processes import Process, parse_ps_environments

READING_SOURCES = ("threads", "ss", "ps-threads", "ps-states", "lsof", "netstat", "nettop")
_NAMES = "|".join(ALLOWED)
_PYTHON = re.compile(r"(?i)(?!\S*sh )(?:.*/)?(?:python|exo\b)")
_LOG_TAIL_BYTES = 64 * 1024
_GROUP_FILES = ("JACCL_IBV_DEVICES", "MLX_IBV_DEVICES", "MLX_HOSTFILE")
# exo's log also holds prompts, so only the lines that we read leave the node.
_EXO_LINES = (
    r"(?m)^.{0,200}?(?:\[ring\]|\[jaccl\]|\[METAL\]|\[metal::|rank \d+ (?:hostfile|MLX_)"
    r"|Fast synch flag|initialization complete|Runner terminated|critical exception"
    r"|Exception in thread).*"
)


def list_processes(node: Node, also: Sequence[int] = ()) -> list[Process]:
    """The node's MLX and exo processes, and those in `also`. Their group files are read too."""
    scratch = Evidence("")
    first = len(node.evidence.captures)
    (_list_on_mac if node.is_mac else _list_on_linux)(node, set(also))
    scratch.captures = [c for c in node.evidence.captures[first:] if c.host == node.host]
    facts = NodeFacts(node.host, Captures(scratch))
    facts.is_mac = node.is_mac
    listed = find_processes(facts) or []
    asked = [_ask_group_file(node, process) for process in listed if may_be_rank(process)]
    node.record(*filter(None, asked), *ask_exo_log(node, listed))
    return listed


def _list_on_linux(node: Node, pids: set[int]) -> None:
    asked = [
        node.agent.request(
            "read",
            files=["/proc/[0-9]*/maps"],
            containing="libmlx",
            keep=r"(?m)(?<= )/.*/libmlx\.so|libcuda\.so",
        ),
        node.agent.request(
            "read",
            files=["/proc/[0-9]*/environ"],
            containing="_RANK=",
            keep=rf"(?:^|(?<=\x00))(?:{_NAMES})=[^\x00\n]*",
        ),
        node.agent.request("read", files=["/proc/[0-9]*/comm"], containing="exo"),
    ]
    replies = [pending.reply() for pending in asked]
    files = {
        path: "\n".join(dict.fromkeys(text.splitlines()))
        for reply in replies
        for path, text in reply.files.items()
        if text
    }
    pids |= {int(path.split("/")[2]) for path in files}
    details = node.agent.request(
        "read",
        files=["/proc/uptime", *(f"/proc/{p}/{n}" for p in pids for n in ("stat", "cmdline"))],
        links=[f"/proc/{pid}/{name}" for pid in pids for name in ("cwd", "fd/2")],
    )
    environments = node.agent.request(
        "read",
        files=[f"/proc/{pid}/environ" for pid in pids],
        keep=rf"(?:^|(?<=\x00))(?:{_NAMES})=[^\x00\n]*",
    )
    replies += [details.reply(), environments.reply()]
    for path, text in {**replies[-2].files, **replies[-1].files}.items():
        files[path] = command_of_cmdline(text) if path.endswith("cmdline") else text
    cut = next((reply.cut for reply in replies if reply.cut), "")
    node.keep("proc", status=None if cut else 0, error=cut, files=files)


def _list_on_mac(node: Node, pids: set[int]) -> None:
    # ps joins the arguments and the environment with spaces, and quotes neither.
    variables = rf"(?m)^ *\d+|(?<= )(?:{_NAMES})=[^\s;]*(?!\S)"
    asked = node.run("ps-env", ["ps", "-axwwE", "-o", "pid=,command="], keep=variables)
    listing = node.run("ps", ["ps", "-axww", "-o", "pid=,ppid=,etime=,command="])
    (environments,) = node.record(asked)
    if environments.text.strip()[:1].isdigit():
        pids |= {
            p for p, env in parse_ps_environments(environments.text).items() if "MLX_RANK" in env
        }

    rows = PS_ROW.findall(listing.pending.reply().text)
    pids |= {int(pid) for _, pid, command in rows if names_exo(command.partition(" -")[0])}
    pythons = {int(pid) for _, pid, command in rows if _PYTHON.match(command)}
    wanted = r"(?m)^p\d+$|^f(?:2|cwd)\nn.*|^n.*/libmlx\.(?:dylib|so)$"
    argv = ["lsof", "-nP", "-p", _joined(pids | pythons or {1}), "-Fpfn"]
    files = node.run("lsof-files", argv, keep=wanted)
    records = re.findall(r"(?ms)^p(\d+)$(.*?)(?=^p\d+$|\Z)", files.pending.reply().text)
    pids |= {int(pid) for pid, opened in records if "/libmlx." in opened}
    # Other programs are the user's own business. One bare row tells "none" from unparsed output.
    kept = [start + command_of_joined(command) for start, pid, command in rows if int(pid) in pids]
    listing.scrub = lambda text: "\n".join(
        kept or [start + "…" for start, _, _ in rows[:1]] or [outline(text)]
    )
    files.scrub = lambda text: (
        "".join(f"p{p}{o}" for p, o in records if int(p) in pids) if records else text
    )
    node.record(listing, files)


def _joined(pids: Sequence[int] | set[int]) -> str:
    return ",".join(map(str, sorted(pids)))


def _literal(path: str) -> str:
    return re.sub(r"([*?[])", r"[\1]", path)


def _path_for(node: Node, process: Process, path: str) -> str:
    """A rank in a container has a root of its own."""
    path = _literal(os.path.join(process.cwd, path))
    return path if node.is_mac else f"/proc/{process.pid}/root{path}"


def _ask_group_file(node: Node, process: Process) -> Asked | None:
    path = next(filter(None, map(process.env.get, _GROUP_FILES)), None)
    if path is None:
        return None
    return node.read("group-file", str(process.pid), files=[_path_for(node, process, path)])


def ask_exo_log(node: Node, listed: Sequence[Process]) -> list[Asked]:
    """The directory is chosen as in exo's shared/constants.py."""
    exo = next(filter(is_exo, listed), None)
    if exo is None:
        return []
    if "EXO_HOME" in exo.env:
        home = os.path.join("~", exo.env["EXO_HOME"])
    else:
        home = "~/.exo" if node.is_mac else f"{exo.env.get('XDG_CACHE_HOME', '~/.cache')}/exo"
    path = f"{_literal(home)}/exo_log/exo.log"
    return [node.read("exo-log", files=[path], keep=_EXO_LINES, tail_bytes=MAX_OUTPUT_BYTES)]


def take_reading(node: Node, pids: Sequence[int], key: str, *, brief: bool = False) -> None:
    """Threads and sockets at one moment. `brief` leaves out what only a diagnosis needs."""
    if not node.is_mac:
        names = ("stat", "schedstat") if brief else ("stat", "schedstat", "wchan", "syscall")
        files = [f"/proc/{pid}/task/*/{name}" for pid in pids for name in names]
        threads = node.read("threads", key, files=files, links=[f"/proc/{p}/fd/*" for p in pids])
        # Only sockets matter among the descriptors, and file names are the user's business.
        threads.scrub = lambda text: "" if text.startswith("/") else text
        node.record(threads, node.run("ss", ["ss", "-4tanieo"], key))
        return
    # With no rank to ask about, launchd stands in, and the socket table is still read.
    some = _joined(pids or [1])
    captures = node.record(
        node.run(
            "ps-threads",
            ["ps", "-M", "-p", some],
            key,
            # Up to the two times, which come before the command.
            keep=r"(?m)\AUSER.*|^[^/\n]{0,100}?:\d\d\.\d\d +[\d:.]+",
        ),
        node.run("ps-states", ["ps", "-o", "pid=,stat=,etime=", "-p", some], key),
        node.run("lsof", ["lsof", "-nP", "-a", "-p", some, "-iTCP", "-FpfnT", "-Tqs"], key),
        node.run("netstat", ["netstat", "-anvb", "-p", "tcp"], key),
    )
    if pids and "\ntcp" not in captures[-1].text:
        argv = ["nettop", "-n", "-x", "-L", "1", "-m", "tcp", "-J", "bytes_in,bytes_out"]
        node.record(node.run("nettop", argv, key))


def ask_stderr(node: Node, process: Process, *, size_only: bool = False) -> list[Asked]:
    """Under mlx.launch it is a terminal, which the agent will not read."""
    if not process.stderr.startswith("/") or process.stderr.startswith("/dev/"):
        return []
    source = "log-size" if size_only else "stderr"
    options = {"tail_bytes": _LOG_TAIL_BYTES, "size_only": size_only}
    return [node.read(source, str(process.pid), files=[_literal(process.stderr)], **options)]


def ask_crash_reports(node: Node, within_s: float) -> list[Asked]:
    if not node.is_mac:
        return []
    own = node.read(
        "crash-reports",
        files=["~/Library/Logs/DiagnosticReports/*.ips"],
        containing="libmlx",
        max_age_s=within_s,
    )
    panics = node.read(
        "panic-reports",
        files=["/Library/Logs/DiagnosticReports/*panic*"],
        keep=r"panic\(cpu.{0,300}",
        max_age_s=within_s,
    )
    return [own, panics]


def ask_release(node: Node, listed: Sequence[Process]) -> list[Asked]:
    """The version of the MLX that ranks have loaded, without starting an interpreter."""
    process = next((process for process in listed if process.library), None)
    if process is None:
        return []
    header = os.path.join(
        os.path.dirname(os.path.dirname(process.library)), "include/mlx/version.h"
    )
    numbers = r"MLX_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)"
    return [node.read("mlx-release", files=[_path_for(node, process, header)], keep=numbers)]
