"""The messages of MLX, mlx-lm, exo and macOS that mean a failure.

A space in a pattern matches any white space, since terminals and pastes wrap lines. Case is
ignored. Each group names its source; wording holds for MLX 0.31.2 to 0.32.5 unless noted.
"""

import re
from dataclasses import dataclass, field

from ringdoctor.knowledge.errnos import NO_ROUTE

# The sieve keeps only the lines of a large log that hold one of these, so every message must.
# Each costs a pass over the log, and a long one is searched faster than a short one.
NEEDLES = (
    "[ring]",
    "[jaccl]",
    "[metal",
    "[nccl]",
    "[event::event]",
    "distributed] ",
    "distributed group",
    "distributed backend",
    "malloc]",
    "iogpu",
    "exception in thread",
    "importerror",
    "modulenotfounderror",
    "the model does not support",
    "seem to have rdma",
    "hostfile",
    "language version",
    "json.exception",
    "nccl error",
    "connect() failed",
    "parse address",
    "ring backend requires",
    "should have an ip reachable",
    "failed to change directory",
    "invalid script or command",
    "failed: out of memory",
    # What else parse/log.py reads.
    "node with rank",
    "mlx_ibv_devices",
    "fast synch flag",
    "terminated",
    "rank 0 of 1",
    # Stacks and crashes.
    "mlx::core",
    "jaccl::",
    "exc_bad_access",
)


@dataclass(frozen=True)
class Message:
    id: str
    pattern: str
    meaning: str
    # The errno names that it applies to, where the pattern has an `errno` group. Empty for any.
    errnos: tuple[str, ...] = ()
    confidence: str = "confirmed"
    # Whether the rank that logs it is the one at fault.
    blames_writer: bool = True
    regex: re.Pattern[str] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        # Matching lowered text is several times faster than IGNORECASE. Escapes keep their case.
        lowered = re.sub(r"(?<![\\?])[A-Z]", lambda letter: letter[0].lower(), self.pattern)
        object.__setattr__(self, "regex", re.compile(lowered.replace(" ", r"\s+")))


def _echo(id: str, pattern: str, meaning: str, errnos: tuple[str, ...] = ()) -> Message:
    return Message(id, pattern, meaning, errnos, blames_writer=False)


_ERRNO = r"(?P<errno>\d{1,4})\b"
_IO = rf"\[ring\] (?:Receiving from|Sending to) socket \d+ failed with errno {_ERRNO}"
_CONNECT = rf"Couldn't connect \(error: {_ERRNO}"
_BIND = rf"\[(?:ring|jaccl)\] Couldn't bind socket(?: to connect)? \(error: {_ERRNO}"
_RTR = rf"\[jaccl\] Changing queue pair to (?:RTR|INIT|RTS) failed with errno {_ERRNO}"
_METAL = r"\[METAL\] Command buffer execution failed: "
_IOGPU = "kIOGPUCommandBufferCallbackError"

# Where several match at one place, the first wins.
MESSAGES = (
    # ring/ring.cpp
    Message("ring-efault", _IO, "The kernel refused a ring buffer as bad memory", ("EFAULT",)),
    Message(
        "ring-oversize-transfer", _IO, "One ring transfer was 2 GiB or more", ("EINVAL",), "likely"
    ),
    _echo(
        "ring-connection-reset", _IO, "A ring connection was reset", ("ECONNRESET", "ECONNABORTED")
    ),
    _echo("ring-peer-unreachable", _IO, "A ring peer stopped answering", ("ETIMEDOUT", *NO_ROUTE)),
    _echo("ring-peer-closed", _IO, "A ring peer closed its end", ("EPIPE", "ENOTCONN")),
    _echo("ring-socket-error", _IO, "A ring socket failed with an errno of no known cause"),
    # From 0.32.1.
    _echo(
        "ring-peer-closed",
        r"\[ring\] (?:Socket \d+ was closed by the peer|connection to a peer was lost"
        r"|Sending to socket \d+ made no progress|Too many send/recv errors\. Failing pending)",
        "A ring peer closed its end",
    ),
    # Up to 0.32.0.
    _echo(
        "ring-abandoned-promises",
        r"\[ring\] Too many send/recv errors\. Aborting",
        "A socket worker gave up without failing its tasks, so its rank waits for ever",
    ),
    Message(
        "collective-mismatch",
        r"\[(?:ring|jaccl)\] (?:In ring mode )?(?:Send|Recv) (?:is )?only supported"
        r" (?:to|from) direct",
        "The program sent to, or received from, a rank that is not its neighbour",
    ),
    Message(
        "swallowed-exception",
        r"\[ring\] sum_scatter not supported",
        "The program called sum_scatter, which the ring lacks, and its peers wait for it",
    ),
    # distributed/utils.cpp
    _echo(
        "ring-connect-refused",
        rf"\[ring\] {_CONNECT}",
        "The next rank was not listening",
        ("ECONNREFUSED",),
    ),
    _echo(
        "ring-no-route",
        rf"\[ring\] {_CONNECT}",
        "A rank had no route to the next one",
        (*NO_ROUTE, "EPERM", "EACCES"),
    ),
    _echo(
        "ring-connect-timeout",
        rf"\[ring\] {_CONNECT}",
        "The next rank never answered",
        ("ETIMEDOUT",),
    ),
    _echo("ring-init-stuck", rf"\[ring\] {_CONNECT}", "A rank could not connect to the next one"),
    Message(
        "ring-bind-failed", _BIND, "A rank does not have its hostfile address", ("EADDRNOTAVAIL",)
    ),
    Message("ring-bind-failed", _BIND, "A rank's port is taken", ("EADDRINUSE",)),
    Message("ring-bind-failed", _BIND, "A rank could not bind its hostfile address"),
    Message(
        "ring-socket-error",
        r"\[(?:ring|jaccl)\] (?:Couldn't (?:listen|create socket(?: to connect)?|enable reuse\w+)"
        rf"|Accept failed) \(error: {_ERRNO}",
        "A rank could not set up a socket",
    ),
    # jaccl/rdma.cpp, jaccl/tcp.cpp and _distributed_utils/config.py
    Message(
        "stale-ranks", _RTR, "An old rank still holds the RDMA queue pairs", ("EBUSY",), "likely"
    ),
    Message(
        "stale-ranks",
        r"\[jaccl\] (?:Couldn't create queue pair|Creating the queue pair failed)",
        "No RDMA queue pair is left, as when an old rank holds them",
        confidence="likely",
    ),
    Message(
        "stale-ranks",
        r"\[jaccl\] (?:Couldn't create completion queue|Register memory region failed)",
        "An RDMA device had no resources left, as when an old rank holds them",
        confidence="possible",
    ),
    Message(
        "jaccl-rtr-failed",
        _RTR,
        "An RDMA queue pair could not reach its peer",
        ("ETIMEDOUT",),
        blames_writer=False,
    ),
    Message(
        "jaccl-rtr-failed", _RTR, "An RDMA queue pair could not be made ready", blames_writer=False
    ),
    Message(
        "jaccl-rtr-failed",
        r"\[jaccl\] No IPv4-mapped GID",
        "An RDMA port has no IPv4 address of its own",
    ),
    Message(
        "jaccl-protection-domain",
        r"\[jaccl\] Couldn't allocate protection domain",
        "An RDMA device gave no protection domain",
    ),
    Message(
        "jaccl-no-device",
        r"\[jaccl\] Could not (?:find|open) device|does not seem to have RDMA enabled",
        "A node lacks the RDMA device that the job needs",
    ),
    _echo(
        "jaccl-connect-failed",
        rf"\[jaccl\] {_CONNECT}",
        "A rank could not reach rank 0's coordinator port",
    ),
    _echo(
        "jaccl-peer-lost",
        r"\[jaccl\] (?:(?:Recv|Send) failed with errno=|Queue pair is in error state"
        r"|Work completion failed with status|Polling the completion queue failed)",
        "A JACCL peer went away, so the cause is on another rank",
    ),
    Message(
        "jaccl-post-failed",
        r"\[jaccl\] (?:Send|Recv) failed with error code",
        "Posting RDMA work failed",
    ),
    # metal/eval.cpp and metal/allocator.cpp, with macOS's own words.
    Message(
        "gpu-poisoned",
        rf"{_METAL}Ignored \(for causing prior|{_IOGPU}SubmissionsIgnored",
        "Metal ignores this node's GPU work because of earlier errors",
    ),
    Message(
        "gpu-out-of-memory",
        rf"{_METAL}Insufficient Memory|{_IOGPU}OutOfMemory"
        r"|malloc\] (?:Attempting to allocate \d+ bytes|Unable to allocate)"
        r"|cudaMalloc[^\n]{0,120}failed: out of memory",
        "The GPU ran out of memory",
    ),
    _echo(
        "gpu-watchdog",
        rf"{_METAL}(?:Caused GPU Timeout|Impacting Interactivity|Internal Error)"
        rf"|{_IOGPU}(?:Timeout|ImpactingInteractivity)",
        "macOS's GPU watchdog ended a rank, which may only have been waiting for a peer",
    ),
    Message(
        "metal-resource-limit",
        r"\[metal::malloc\] Resource limit \(\d+\) exceeded",
        "A rank holds more Metal buffers than allowed",
    ),
    Message(
        "metal-resource-limit",
        r"\[Event::Event\] Failed to create Metal shared event",
        "Metal gave a rank no more shared events",
        confidence="likely",
    ),
    Message(
        "gpu-kernel-panic",
        r"prepare count underflow\W+@IOGPU|panic\(cpu[^\n]{0,300}IOGPU",
        "The Mac panicked in Apple's GPU driver",
    ),
    Message(
        "version-skew",
        r"\[metal::Device\] Unable to load kernel (?:fence_|input_coherent)"
        r"|language version [\d.]+ which is incompatible"
        r"|\[distributed\] The only valid values for backend are"
        r"|Cannot initialize \w+ distributed backend",
        "This MLX build does not suit its OS or its caller",
    ),
    # distributed/distributed.cpp, nccl/nccl.cpp, _distributed_utils/launch.py and mlx-lm
    Message(
        "world-size-one",
        r"\[distributed\] Couldn't initialize any backend|in an empty distributed group"
        r"|\[jaccl\] The (?:devices do not form|configuration should define) a valid"
        r"|\[(?:ring|jaccl)\] You need to provide via environment variables",
        "A rank was given no usable group",
    ),
    Message(
        "hostfile-disagreement",
        r"\[json\.exception\.type_error\.302\] type must be string, but is (?:array|object|null)",
        "MLX_HOSTFILE is not a list of address:port; it may be mlx.launch's hostfile",
        confidence="likely",
    ),
    Message(
        "hostfile-invalid",
        r"Failed to parse hostfile|The hostfile is malformed|Malformed hostfile for"
        r"|Hostfile \S[^\n]{0,300}?(?<=\S) doesn't exist|Can't parse address"
        r"|The ring backend requires IPs|Rank 0 should have an IP reachable"
        r"|\[ring\] (?:Rank cannot be larger|It is required to have as many connections"
        r"|Rank \d+ has no sockets to the|MLX_RING_SOURCE_IPS has \d+ addresses)"
        r"|\[jaccl\] (?:The device file should|Device names should be|The full connectivity matrix"
        r"|The JACCL mesh supports up to|Up to \d+ per direction)",
        "The hostfile was rejected",
    ),
    _echo(
        "nccl-failed",
        r"\[nccl\] (?:Required environment|\w+\(\) failed|lookup failed|\w+ not supported"
        r"|Couldn't create socket)|\[Rank \d+\] connect\(\) failed after|NCCL error ",
        "The NCCL backend failed",
    ),
    Message(
        "rank-startup-failed",
        # Not in the middle of a sentence, where a library mentions an optional import.
        r"(?<![a-z][^\S\n])(?<![(a-z])(?:ModuleNotFoundError|ImportError): "
        # Nor in the script that mlx.launch sends, as a list of processes shows it.
        r"|(?<!')Failed to change directory to|Invalid script or command"
        r"|The model does not support (?:pipelining|tensor parallel|any sharding)",
        "A rank failed while starting",
    ),
    Message(
        "swallowed-exception",
        r"Exception in thread \S[^\n]{0,40}\(_generate\):",
        "The generation thread died of an exception while its process lives on",
    ),
)
