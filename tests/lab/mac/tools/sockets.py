"""The node's real TCP sockets and open files, as netstat, nettop and lsof show them."""

import contextlib
import os
import re
import sys
from types import SimpleNamespace

from tests.lab.mac.tools.node import PROC, fail, flags, linux, not_imitated, pids, read, uses_rdma
from tests.lab.mac.tools.system import major_version

_STATES = {"ESTAB": "ESTABLISHED", "SYN-RECV": "SYN_RCVD", "UNCONN": "CLOSED"}
_NETSTAT_TAIL = "state  options           gencnt    flags   flags1 usecnt rtncnt fltrs"


def _descriptors(pid):
    with contextlib.suppress(OSError):
        for number in sorted(os.listdir(f"{PROC}/{pid}/fd"), key=int):
            with contextlib.suppress(OSError):
                yield number, os.readlink(f"{PROC}/{pid}/fd/{number}")


def _name(pid):
    with contextlib.suppress(OSError):
        return read(f"{PROC}/{pid}/comm").strip()
    return ""


def _sockets():
    owners = {target: (pid, fd) for pid in pids() for fd, target in _descriptors(pid)}
    for row in linux("ss", "-4tanieHO").splitlines():
        state, unread, unsent, local, peer = row.split()[:5]
        numbers = dict(re.findall(r"(\w+):(\d+)", row))
        pid, descriptor = owners.get(f"socket:[{numbers.get('ino')}]", (0, ""))
        if uses_rdma(pid) and state != "LISTEN":
            continue
        listens = state == "LISTEN"
        yield SimpleNamespace(
            state=_STATES.get(state, state.replace("-", "_")),
            # Linux shows a listener's backlog here, and counts a FIN as a byte.
            unread=0 if listens else max(int(unread) - (state == "CLOSE-WAIT"), 0),
            unsent=0 if listens else int(unsent),
            local=local.replace("0.0.0.0", "*"),
            peer=peer.replace("0.0.0.0", "*"),
            received=int(numbers.get("bytes_received", 0)),
            sent=int(numbers.get("bytes_sent", 0)),
            pid=pid,
            descriptor=descriptor,
        )


def netstat(arguments):
    chosen, _ = flags(arguments, "AaBbdFgikLlmnqRrSstuvWxzc:f:I:p:w:", "anvbp")
    if chosen.get("p") != "tcp" or not {"a", "n", "v"} <= chosen.keys():
        not_imitated(" ".join(arguments))
    major = major_version()
    if major >= 27:
        # It may show a login no TCP rows at all, and still exit 0.
        return
    has_bytes = major >= 15 or "b" in chosen
    print("Active Internet connections (including servers)")
    print(
        "Proto Recv-Q Send-Q  Local Address          Foreign Address        (state)     "
        + ("     rxbytes      txbytes" if has_bytes else "")
        + "  rhiwat  shiwat "
        + ("         process:pid    " if major >= 26 else "   pid   epid ")
        + _NETSTAT_TAIL
    )
    for s in _sockets():
        local, peer = s.local.replace(":", "."), s.peer.replace(":", ".")
        print(
            f"tcp4  {s.unread:6} {s.unsent:6}  {local:22} {peer:22} {s.state:11} "
            + (f"{s.received:12} {s.sent:12}" if has_bytes else "")
            + "  131072  131072 "
            + (f"{_name(s.pid):>16}:{s.pid:<6} " if major >= 26 else f"{s.pid:6}      0 ")
            + "00102 00000204 0000000000004d2a 00000080 01000900      2      0 000000"
        )


def nettop(arguments):
    chosen, _ = flags(arguments, "cdnPxJ:j:k:L:l:m:p:s:t:", "nxLmJ")
    if (chosen.get("L"), chosen.get("m"), chosen.get("J")) != ("1", "tcp", "bytes_in,bytes_out"):
        not_imitated(" ".join(arguments))
    print(",bytes_in,bytes_out,")
    sockets = list(_sockets())
    for pid in sorted({s.pid for s in sockets} - {0}):
        own = [s for s in sockets if s.pid == pid]
        print(f"{_name(pid)}.{pid},{sum(s.received for s in own)},{sum(s.sent for s in own)},")
        for s in own:
            counters = "," if s.state == "LISTEN" else f"{s.received},{s.sent}"
            print(f"tcp4 {s.local}<->{s.peer},{counters},")


def _lsof_flags(arguments):
    """A value that may be left out is attached to its flag, which getopt cannot express."""
    chosen, rest = {}, iter(arguments)
    for argument in rest:
        match = re.fullmatch(r"-([nPa]*)(?:([isFTp])(.*))?", argument)
        if not match:
            fail(f"lsof: illegal option character: {argument}")
        chosen.update(dict.fromkeys(match[1], ""))
        if match[2]:
            chosen[match[2]] = match[3] or (next(rest) if match[2] == "p" else "")
    if not {"n", "P", "F"} <= chosen.keys() or set(chosen["F"]) - set("pcfnT"):
        not_imitated(" ".join(arguments))
    if "p" in chosen and "i" in chosen and "a" not in chosen:
        not_imitated("-p or -i")
    return chosen


def _files(pid):
    with contextlib.suppress(OSError):
        yield "cwd", os.readlink(f"{PROC}/{pid}/cwd")
        for library in sorted(set(re.findall(r" (/\S+)\.so$", read(f"{PROC}/{pid}/maps"), re.M))):
            yield "txt", f"{library}.dylib"
    for number, target in _descriptors(pid):
        if target.startswith("/"):
            yield number, target.replace("/dev/pts/", "/dev/ttys00")
        else:
            yield number, "->0x5d1c0ffee0000001"


def lsof(arguments):
    chosen = _lsof_flags(arguments)
    fields = chosen["F"]
    wanted = [int(pid) for pid in chosen["p"].split(",")] if "p" in chosen else pids()
    state = chosen.get("s", "").partition(":")[2]
    sockets = [s for s in _sockets() if state in ("", s.state)] if "i" in chosen else []
    found = set()
    for pid in wanted:
        entries = [] if "i" in chosen else [f"f{fd}\nn{name}" for fd, name in _files(pid)]
        for s in (s for s in sockets if s.pid == pid):
            name = s.local if s.state == "LISTEN" else f"{s.local}->{s.peer}"
            tcp = f"\nTST={s.state}\nTQR={s.unread}\nTQS={s.unsent}" if "T" in fields else ""
            entries.append(f"f{s.descriptor}\nn{name}{tcp}")
        if entries:
            found.add(pid)
            print(f"p{pid}", *([f"c{_name(pid)}"] if "c" in fields else []), *entries, sep="\n")
    sys.exit(0 if found and ("p" not in chosen or found == set(wanted)) else 1)
