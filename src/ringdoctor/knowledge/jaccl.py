"""Faults of JACCL and NCCL that a log or a crash report can name."""

from ringdoctor.knowledge.kind import Kind, Proof, Stage

# The first macOS with RDMA over Thunderbolt.
FIRST_MACOS = (26, 2)
# jaccl/rdma.h, in every release from 0.31.2 to 0.32.5.
FIRST_WITH_LARGE_MESSAGES = (26, 3)
# The entry of its own GID table from which a rank sends: jaccl/rdma.cpp, and still in 0.32.5.
SOURCE_GID_INDEX = 1

JACCL_NO_DEVICE = Kind(
    "jaccl-no-device",
    "A node has no usable RDMA device",
    "JACCL needs Thunderbolt 5, macOS 26.2 or newer, RDMA enabled, and from MLX 0.32.0 the wheel "
    "for macOS 26. On Thunderbolt 4, `rdma_ctl status` can say enabled all the same.",
    "Use Thunderbolt 5 links of 80 Gb/s or more, or pass `--backend ring` to mlx.launch.",
    Proof.CAPTURE,
    Stage.RDMA,
)
JACCL_PROTECTION_DOMAIN = Kind(
    "jaccl-protection-domain",
    "An RDMA port cannot be used",
    "The port is down, is not the one that was meant, or has had its few protection domains "
    "used up by earlier ranks.",
    "Look for PORT_ACTIVE in `ibv_devinfo`. End old ranks, then replug the cable, and if that "
    "fails, reboot.",
    Proof.STAND_IN,
    Stage.RDMA,
)
JACCL_RTR_FAILED = Kind(
    "jaccl-rtr-failed",
    "An RDMA port has no address of its own",
    "A port that is in Thunderbolt Bridge, or has no IPv4 address, publishes no GID, and its "
    "queue pairs cannot be made ready. The Mac that logs this may be the faulty one's peer.",
    "On every Mac, take Thunderbolt Bridge down and give each cabled port a static IPv4 "
    "address. `ibv_devinfo -v` then lists a GID for it. If it has one already, or the cluster "
    "worked until now, end old ranks and reboot the Macs.",
    Proof.CAPTURE,
    Stage.RDMA,
)
JACCL_GID_INDEX = Kind(
    "jaccl-gid-index",
    "An RDMA port has its IPv4 address where JACCL does not look",
    "JACCL always sends from entry 1 of a port's GID table. With the address in another entry, "
    "making a queue pair ready fails with errno 22 (mlx#3389).",
    "Remove every IPv4 address of that port, give it one static address, and see that "
    "`ibv_devinfo -v` lists it as GID 1. If it does not, reboot that Mac or use another port.",
    Proof.WORDING,
    Stage.RDMA,
    explains=("jaccl-rtr-failed",),
)
JACCL_DRIVER_CRASH = Kind(
    "jaccl-driver-crash",
    "A rank crashed in Apple's RDMA library",
    "A pulled cable does this to both ends at once. It has also been seen with every port up.",
    "No fix is known. Reseat the cable, check the ports with `ibv_devinfo`, and restart.",
    Proof.CAPTURE,
    Stage.RDMA,
)
JACCL_BAD_COPY = Kind(
    "jaccl-bad-copy",
    "A rank crashed in JACCL's own code",
    "It copied from or to bad memory, with no frame of Apple's RDMA library on its stack. Where "
    "this was reported, one prompt repeated it.",
    "Run the newest MLX on every node, or the TCP ring. If the same input crashes it again, "
    "report that to MLX with the crash report.",
    Proof.CAPTURE,
    Stage.RDMA,
    avoid="Changing cables does not help.",
)
JACCL_QUEUE_PAIRS_EXHAUSTED = Kind(
    "jaccl-queue-pairs-exhausted",
    "An RDMA device has no queue pair left",
    "A device has about ten, and each group takes one on each device that it uses. Ranks of an "
    "old job hold them, or this job made too many groups.",
    "Look for old ranks with `ringdoctor check HOSTFILE`, and end them. If there are none, make "
    "one group and reuse it. Those that a killed rank leaked come back only with a reboot.",
    Proof.CAPTURE,
    Stage.RDMA,
)
JACCL_QUEUE_PAIR_FAILED = Kind(
    "jaccl-queue-pair-failed",
    "An RDMA queue pair failed",
    "The device itself reported an error, of this queue pair or of its link. A peer that has "
    "only died is not reported in this way.",
    "Look for PORT_ACTIVE in `ibv_devinfo` at both ends, and restart all ranks. If it comes "
    "back, replug or replace that cable, and then reboot.",
    Proof.WORDING,
    Stage.RDMA,
)
JACCL_POST_FAILED = Kind(
    "jaccl-post-failed",
    "A rank could not post RDMA work",
    "The queue was full, perhaps because ranks fell out of step after a cancelled request. Code "
    "-12 here is not about GPU memory.",
    "Restart all ranks.",
    Proof.CAPTURE,
    Stage.RDMA,
)
JACCL_CONNECT_FAILED = Kind(
    "jaccl-connect-failed",
    "A rank could not reach JACCL's coordinator",
    "This is plain TCP to rank 0, before any RDMA.",
    "See whether rank 0 started, then test the path with `ringdoctor check HOSTFILE`.",
    Proof.CAPTURE,
    Stage.CONSEQUENCE,
    is_echo=True,
)
JACCL_PEER_LOST = Kind(
    "jaccl-peer-lost",
    "A JACCL rank has lost its peer",
    "JACCL has no timeout in any release: a rank polls forever for a peer that is gone or "
    "elsewhere. At start-up the same loss reads `Recv failed with errno=2`, and that number is "
    "stale.",
    "The cause is on another rank: read the other nodes' logs, or run `ringdoctor diagnose "
    "--hostfile HOSTFILE`. Then restart all ranks.",
    Proof.CAPTURE,
    Stage.CONSEQUENCE,
    avoid="Upgrading MLX does not end this: only on the TCP ring does a lost peer raise an error.",
    is_echo=True,
)
NCCL_FAILED = Kind(
    "nccl-failed",
    "The NCCL backend failed",
    "NCCL could not start or returned an error.",
    "Test the path to rank 0 with `ringdoctor check HOSTFILE --backend nccl`, and run the job "
    "with NCCL_DEBUG=INFO.",
    Proof.WORDING,
    Stage.CONSEQUENCE,
    is_echo=True,
    aborts=True,
)
