"""TCP sockets: `ss` on Linux; `lsof`, `netstat` and `nettop` on macOS."""

import re
from dataclasses import dataclass

from ringdoctor.cluster.model import WILDCARD, Endpoint
from ringdoctor.errors import ParseError
from ringdoctor.parse.strict import strict

ESTABLISHED = "ESTABLISHED"
LISTEN = "LISTEN"
SYN_SENT = "SYN_SENT"
CLOSE_WAIT = "CLOSE_WAIT"
CLOSED = "CLOSED"
# What is left on the side that closed first.
CLOSED_FIRST = ("TIME_WAIT", "FIN_WAIT_1", "FIN_WAIT_2")
# The peer has not acknowledged the close.
UNANSWERED = ("FIN_WAIT_1", "LAST_ACK", "CLOSING")

# On Linux (TCP_TIMEWAIT_LEN). macOS waits half as long.
_TIME_WAIT_S = 60

NOWHERE = Endpoint(WILDCARD, 0)
# After the state: at most two byte counters, two buffer sizes and the owner.
_NETSTAT_COLUMNS_USED = 5
_SS_ROW = re.compile(r"(?m)^([A-Z][A-Z\d-]+) +(\d+) +(\d+) +(\S+) +(\S+)(.*(?:\n\t.*)?)")


@dataclass(frozen=True)
class Socket:
    local: Endpoint
    peer: Endpoint
    state: str
    recv_queue: int = 0
    send_queue: int = 0
    pid: int | None = None
    process: str = ""
    inode: int = 0
    # None where the tool gives no counters.
    received_bytes: int | None = None
    sent_bytes: int | None = None
    # These three are known on Linux only.
    since_received_s: float | None = None
    since_sent_s: float | None = None
    retransmits: int = 0
    peer_window_open: bool | None = None
    # Linux only: the smoothed round trip, its mean deviation, and the least in five minutes.
    rtt_ms: float | None = None
    rtt_spread_ms: float | None = None
    least_rtt_ms: float | None = None
    # Linux only: for how long it has had data on its way, and room for it at the peer.
    busy_s: float | None = None
    # Of one that lingers: it was closed no longer ago than this.
    closed_within_s: int = _TIME_WAIT_S

    @property
    def is_dated(self) -> bool:
        """Whether its timer says when it was closed."""
        return self.closed_within_s < _TIME_WAIT_S

    @property
    def counts_payload(self) -> bool:
        """XNU counts what it receives twice, and once of those with its headers (tcp_input.c)."""
        return self.since_sent_s is not None

    def __str__(self) -> str:
        retrying = f", retransmitted {self.retransmits} times" if self.retransmits else ""
        return (
            f"{self.local} -> {self.peer} {self.state}, "
            f"Recv-Q {self.recv_queue}, Send-Q {self.send_queue}{retrying}"
        )


@strict
def parse_ss(text: str) -> list[Socket]:
    """Read `ss -tan` with any of -p, -i, -e and -o."""
    if not text.startswith("State"):
        raise ParseError("no header")
    rows = _SS_ROW.findall(text)
    if len(rows) != len(re.findall(r"\n\S", text)):
        raise ParseError("a row is not a socket's")
    return [_ss_socket(*row) for row in rows]


def _ss_socket(state: str, recv_q: str, send_q: str, local: str, peer: str, rest: str) -> Socket:
    numbers = dict(re.findall(r"\b([a-z_]+)[:=](\d+)\b", rest))
    process = re.search(r'users:\(\("([^"]*)",pid=(\d+)', rest)
    timer = re.search(r"timer:\(on,[^,]*,(\d+)\)", rest)
    lingers = re.search(r"timer:\(timewait,(\d+)(min|sec|\.)", rest)
    left_s = (_TIME_WAIT_S if lingers[2] == "min" else int(lingers[1])) if lingers else 0
    trip = re.search(r"\brtt:([\d.]+)/([\d.]+)", rest)
    least = re.search(r"\bminrtt:([\d.]+)", rest)
    times = {name: int(ms) for name, ms in re.findall(r"\b(busy|rwnd_limited):(\d+)ms", rest)}
    # ss leaves out every counter that is zero.
    counted = "rto" in numbers or "mss" in numbers
    return Socket(
        local=_endpoint(local, ":"),
        peer=_endpoint(peer, ":"),
        state={"ESTAB": ESTABLISHED, "UNCONN": CLOSED}.get(state, state.replace("-", "_")),
        recv_queue=int(recv_q),
        send_queue=int(send_q),
        pid=int(process[2]) if process else None,
        process=process[1] if process else "",
        inode=int(numbers.get("ino", 0)),
        received_bytes=int(numbers.get("bytes_received", 0)) if counted else None,
        # Not bytes_sent, which grows with every retransmission into a dead link.
        sent_bytes=int(numbers.get("bytes_acked", 0)) if counted else None,
        since_received_s=int(numbers.get("lastrcv", 0)) / 1000 if counted else None,
        since_sent_s=int(numbers.get("lastsnd", 0)) / 1000 if counted else None,
        retransmits=int(timer[1]) if timer else 0,
        peer_window_open=True if int(numbers.get("snd_wnd", 0)) > 0 else None,
        rtt_ms=float(trip[1]) if trip else None,
        rtt_spread_ms=float(trip[2]) if trip else None,
        least_rtt_ms=float(least[1]) if least else None,
        busy_s=(times["busy"] - times.get("rwnd_limited", 0)) / 1000 if "busy" in times else None,
        closed_within_s=_TIME_WAIT_S - left_s,
    )


@strict
def parse_lsof_sockets(text: str) -> list[Socket]:
    """Read `lsof -F` with the fields p, f, n and T, and perhaps c. No match prints nothing."""
    if text.strip() and not re.match(r"p\d+\s", text):
        raise ParseError("no process record")
    sockets = []
    for record in re.split(r"(?m)^(?=p\d+$)", text)[1:]:
        head, *files = re.split(r"(?m)^f(?=\w+$)", record)
        pid, name = int(head.split()[0][1:]), re.search(r"(?m)^c(.{0,64})", head)
        for file in files:
            ends = re.search(r"(?m)^n([^\s>-]+)(?:->(\S+))?$", file)
            info = dict(re.findall(r"(?m)^T(\w+)=(\S+)", file))
            if ends and "ST" in info:
                sockets.append(
                    Socket(
                        local=_endpoint(ends[1], ":"),
                        peer=_endpoint(ends[2], ":") if ends[2] else NOWHERE,
                        state=info["ST"],
                        recv_queue=int(info.get("QR", 0)),
                        send_queue=int(info.get("QS", 0)),
                        pid=pid,
                        process=name[1] if name else "",
                    )
                )
    return sockets


@strict
def parse_netstat(text: str) -> list[Socket]:
    """Read `netstat -anvb -p tcp` of macOS 13 to 27. On 27 it may list nothing at all."""
    header = re.search(r"(?m)^Proto .*\(state\)(.*)", text)
    rows = re.findall(r"(?m)^tcp\d* +(\d+) +(\d+) +(\S+) +(\S+) +([A-Z_\d]+) +(.*)", text)
    if not header or not rows:
        raise ParseError("no TCP rows")
    columns = header[1].split()[:_NETSTAT_COLUMNS_USED]
    sockets = []
    for recv_q, send_q, local, peer, state, rest in rows:
        values = dict(zip(columns, rest.split(), strict=False))
        # A process name may hold spaces, but exactly eight fields follow its pid.
        owner = " ".join(rest.split()[4:-8]) if "process:pid" in values else values["pid"]
        process, _, pid = owner.rpartition(":")
        sockets.append(
            Socket(
                local=_endpoint(local, "."),
                peer=_endpoint(peer, "."),
                state=state,
                recv_queue=int(recv_q),
                send_queue=int(send_q),
                pid=int(pid),
                process=process,
                received_bytes=int(values["rxbytes"]) if "rxbytes" in values else None,
                sent_bytes=int(values["txbytes"]) if "txbytes" in values else None,
            )
        )
    return sockets


@strict
def parse_nettop(text: str) -> list[Socket]:
    """Read `nettop -n -x -L 1 -m tcp -J bytes_in,bytes_out`, which gives counters alone."""
    rows = re.findall(r"tcp4 ([\d.]+:\d+)<->([\d.]+:\d+),(\d+),(\d+)", text)
    if not rows:
        raise ParseError("no TCP rows")
    return [
        Socket(
            _endpoint(local, ":"),
            _endpoint(peer, ":"),
            ESTABLISHED,
            received_bytes=int(received),
            sent_bytes=int(sent),
        )
        for local, peer, received, sent in rows
    ]


@strict
def parse_nettop_windows(text: str) -> dict[str, int]:
    """Read `nettop` with the column tx_win: by `LOCAL->PEER`, what a socket's peer has room for."""
    return {ends: int(cell) for ends, cell in _nettop_column(text, "tx_win").items()}


@strict
def parse_nettop_round_trips(text: str) -> dict[str, float]:
    """Read `nettop` with the column rtt_avg: milliseconds by `LOCAL->PEER`."""
    cells = _nettop_column(text, "rtt_avg")
    return {ends: float(cell.removesuffix(" ms")) for ends, cell in cells.items()}


def _nettop_column(text: str, name: str) -> dict[str, str]:
    header, *rows = (line.strip().split(",") for line in text.strip().splitlines() or [""])
    if name not in header:
        raise ParseError(f"no {name} column")
    column = {}
    for cells in (dict(zip(header[:-1], row, strict=False)) for row in rows):
        ends = re.fullmatch(r"tcp4 ([\d.]+:\d+)<->([\d.]+:\d+)", cells.get("", ""))
        if ends and cells.get(name):
            column[f"{ends[1]}->{ends[2]}"] = cells[name]
    return column


def _endpoint(text: str, separator: str) -> Endpoint:
    address, _, port = text.rpartition(separator)
    address = address.partition("%")[0].strip("[]").removeprefix("::ffff:")
    return Endpoint(
        WILDCARD if address in ("*", "::") else address, 0 if port == "*" else int(port)
    )
