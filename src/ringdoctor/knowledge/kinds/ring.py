"""Faults of ranks, and of the TCP ring between them."""

from ringdoctor.knowledge.kinds import Kind, Proof

_RAISES = "From MLX 0.32.1 a lost peer raises an error instead of hanging the job."
_CHECK = "`ringdoctor check HOSTFILE` tests each hop."

RANK_CAUSES = (
    Kind(
        "launcher-failed",
        "The launcher failed",
        "The command that `watch` started was killed, or gave up before it had started a rank. "
        "mlx.launch can exit with status 0 even then.",
        "Read its last words. If there are none, something else killed it, such as a lack of "
        "memory. End any ranks that it left before starting the job again.",
        Proof.FAULT,
    ),
    Kind(
        "rank-startup-failed",
        "A rank failed while starting",
        "It could not import a module or load the model. Its peers' connect errors are echoes.",
        "Mend the first traceback. Every node needs the same packages and paths, and the model "
        "must support the kind of sharding that was asked for.",
        Proof.CAPTURE,
    ),
    Kind(
        "ring-bind-failed",
        "A rank could not bind its address",
        "Its node no longer has the address in the hostfile, or the port is taken.",
        "If the address is gone, write the hostfile again with `ringdoctor check --hosts A,B "
        "--write-hostfile hosts.json`. If the port is taken, use a --starting-port below 49152.",
        Proof.CAPTURE,
    ),
    Kind(
        "ring-efault",
        "A rank handed the kernel a bad buffer",
        "A socket call failed with EFAULT. The fault is in that rank's memory, on any fabric, "
        "and its peer's EPIPE is an echo.",
        f"Its cause is not known. Restart all ranks, and report it to MLX with a bundle. {_RAISES}",
        Proof.FAULT,
        avoid="Changing cables or networks does not help.",
    ),
    Kind(
        "ring-oversize-transfer",
        "One transfer was too large",
        "Up to MLX 0.32.0, a rank passes 2 GiB or more to one call, which macOS refuses.",
        "Upgrade to MLX 0.32.1, or send the array in pieces.",
        Proof.CAPTURE,
    ),
    Kind(
        "silent-corruption",
        "Wrong values arrived",
        "A collective finished without an error, and its result was not the right one.",
        "Do not trust this cluster's output. Upgrade MLX (0.31.2 has such a race in JACCL), then "
        "swap the cable or the node that is named and test again.",
        Proof.FAULT,
    ),
    Kind(
        "rank-stopped",
        "A rank is stopped",
        "It got SIGSTOP or Ctrl-Z, or a debugger holds it. Its peers wait without a word.",
        "The job goes on once it is resumed, unless a Mac peer's GPU watchdog has fired.",
        Proof.FAULT,
    ),
    Kind(
        "swallowed-exception",
        "A rank's thread died while its process lives",
        "The rank has left the collectives, but looks healthy to the launcher and answers HTTP.",
        "Mend the exception in that rank's log, and restart all ranks. Test a server's health "
        "with a real token.",
        Proof.FAULT,
    ),
    Kind(
        "rank-died",
        "A rank is gone",
        "Its process has ended, and the job cannot go on without it.",
        "Read that rank's log, and on a Mac its crash reports. A rank that is killed without a "
        f"word has usually run out of memory. Then restart all ranks. {_RAISES}",
        Proof.FAULT,
    ),
    Kind(
        "ring-peer-unreachable",
        "A link has gone silent",
        "What one rank sends never reaches the next. The ring has no keepalive and no timeout, "
        "and neither end need be at fault.",
        "Check the cable, the switch and the firewall between the two. If the link comes back "
        "soon, the job goes on by itself.",
        Proof.FAULT,
    ),
    Kind(
        "ring-connection-reset",
        "A ring connection was reset",
        "The rank that logs this is the victim: its neighbour died, or something on the path, "
        "such as Wi-Fi, NAT or a firewall, reset the connection.",
        "Look for an earlier crash on the neighbour. If there is none, move the job to a wired "
        f"link. Then restart all ranks. {_RAISES}",
        Proof.FAULT,
    ),
    Kind(
        "collective-mismatch",
        "Ranks are in different collectives",
        "Each waits for data that no other will send. The ring has no framing, so it cannot tell.",
        "Every rank must make the same calls, with the same shapes, in the same order: branch "
        "only on state that all ranks share. Then restart all ranks.",
        Proof.FAULT,
    ),
    Kind(
        "straggler",
        "Ranks wait for one that is busy elsewhere",
        "It computes, sleeps or swaps outside the collective. The job may yet go on, but Mac "
        "peers that wait more than five seconds can be ended by the GPU watchdog.",
        "See what that rank is doing outside the collective. If it is only slower, give it less "
        "of the model, and keep its node from swapping or sleeping.",
        Proof.FAULT,
        explains=("gpu-watchdog",),
    ),
)

RING_ECHOES = (
    Kind(
        "ring-no-route",
        "A rank had no route to the next one",
        "The link is down, the address is on no subnet of the dialling node, or macOS's Local "
        "Network privacy denied the connection.",
        _CHECK,
        Proof.WORDING,
    ),
    Kind(
        "ring-connect-timeout",
        "The next rank never answered",
        "Its packets were dropped, it started late, or something else took its one connection.",
        _CHECK,
        Proof.CAPTURE,
        avoid="Never test a starting rank's port with nc or telnet: it takes that for its peer.",
    ),
    Kind(
        "ring-connect-refused",
        "The next rank was not listening",
        "MLX gives up after five tries in 31 s. The next rank had died, started late, or was "
        "listening on another address.",
        f"Read the next rank's log first. {_CHECK}",
        Proof.WORDING,
    ),
    Kind(
        "ring-init-stuck",
        "The ring has not formed",
        "Ranks wait in mx.distributed.init, which has no timeout for a neighbour that never dials.",
        "Start the rank that is missing, or end the job and run `ringdoctor check HOSTFILE`.",
        Proof.FAULT,
        avoid="Never test a waiting rank's port with nc or telnet: it takes that for its peer.",
    ),
    Kind(
        "ring-socket-error",
        "A ring socket failed",
        "A send or a receive failed with an errno that has no known cause in MLX.",
        "Restart all ranks, and report it to MLX with a bundle.",
        Proof.WORDING,
    ),
    Kind(
        "ring-abandoned-promises",
        "A socket worker has given up",
        "After ten errors in a row it ended without failing its tasks, so its rank waits for "
        "ever. The errno that it logged is the cause.",
        f"Restart all ranks. {_RAISES} exo may pin an older MLX.",
        Proof.FAULT,
    ),
    Kind(
        "ring-peer-closed",
        "A ring peer closed its end",
        "This is always an echo: some other rank left first.",
        "Find the rank that left: its log has another error than this, or ends without one.",
        Proof.FAULT,
    ),
    Kind(
        "probe-failed",
        "Real MLX does not work over this fabric",
        "An all_sum or the fence probe crashed or stalled, although the ports could be reached.",
        "A job would fail in the same way. `ringdoctor stress HOSTFILE` repeats the probe.",
        Proof.FAULT,
    ),
    Kind(
        "hang-undecided",
        "Ranks wait, and the evidence does not say why",
        "Nothing moves, but what could be read fits no known class, or the cause is on a node "
        "that was not examined.",
        "",
        Proof.FAULT,
    ),
)
