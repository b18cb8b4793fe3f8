"""Faults of nodes, hostfiles and networks, which are there before a job starts."""

from ringdoctor.knowledge.kinds import Kind, Proof

_NO_CONNECTION = ("port-unreachable", "probe-failed", "ring-peer-unreachable")

SETUP = (
    Kind(
        "ssh-failed",
        "A node cannot be reached",
        "No shell with Python 3.9 or newer could be had on the node, or it was lost in mid-run.",
        "mlx.launch needs the same login to work without a prompt.",
        Proof.FAULT,
    ),
    Kind(
        "hostfile-invalid",
        "The hostfile cannot work",
        "It repeats an address, gives ranks unequal numbers of addresses, gives a remote peer a "
        "loopback address, or has an RDMA matrix of the wrong shape.",
        "`ringdoctor check --hosts A,B --write-hostfile hosts.json` writes one that works.",
        Proof.FAULT,
    ),
    Kind(
        "mlx-missing",
        "A node has no working MLX",
        "None of the interpreters that were tried could import mlx.core.",
        "Install MLX there (`pip install mlx`; on Linux `mlx[cpu]` or `mlx[cuda]`), or name its "
        "interpreter with --python.",
        Proof.FAULT,
    ),
    Kind(
        "version-skew",
        "MLX versions do not match",
        "Nodes run different releases, or one's build does not suit its OS or its caller. The "
        "ring compares no versions, so this shows up as a hang or as wrong values.",
        "Install one release on every node, with the wheel for that node's OS.",
        Proof.FAULT,
    ),
    Kind(
        "hostfile-disagreement",
        "Ranks were given different hostfiles",
        "A rank listens on one address while its neighbour dials another, or ranks disagree on "
        "the size of the ring or on which cable joins them.",
        "Give every rank the same list, with one address for each node. Under exo, take down "
        "the interface that the job should not use, then place the model again.",
        Proof.FAULT,
    ),
    Kind(
        "world-size-one",
        "A rank is alone in its group",
        "It is rank 0 of 1: all_sum returns its input, and the job exits 0 having shared nothing.",
        'List every node, and call `mx.distributed.init(backend="ring", strict=True)` with your '
        "backend, so that a missing group raises.",
        Proof.FAULT,
    ),
    Kind(
        "address-not-on-host",
        "A host does not have its address",
        "The hostfile gives a node an address that none of its interfaces has, so its rank "
        "cannot bind. Self-assigned and DHCP addresses change at a reboot or a replug.",
        "Correct the hostfile, and give the port a static address.",
        Proof.FAULT,
    ),
    Kind(
        "cable-mismatch",
        "The cables do not match the hostfile",
        "Ranks that must be neighbours have no Thunderbolt cable between them, or the RDMA "
        "matrix names a port that faces another Mac.",
        "Reorder the hosts or move the cable. `check --write-hostfile` orders a ring by its "
        "cables, and `mlx.distributed_config` writes an RDMA matrix.",
        Proof.STAND_IN,
        explains=(*_NO_CONNECTION, "slow-fabric"),
    ),
    Kind(
        "stale-ranks",
        "Ranks of an old job are still there",
        "They hold memory, ports or RDMA queue pairs. On a Mac, RSS hides most of it.",
        "End them with a plain `kill`, then start the job again.",
        Proof.FAULT,
        avoid="`kill -9` can strand wired memory and RDMA resources until a reboot.",
        explains=("port-in-use", "jaccl-rtr-failed", "jaccl-peer-lost"),
    ),
    Kind(
        "port-in-use",
        "A port of the job is taken",
        "Another process listens where a rank would. MLX binds with SO_REUSEPORT, so it may "
        "share the port without an error and lose its neighbour to that process.",
        "End that process, or pass mlx.launch another --starting-port, below 49152.",
        Proof.FAULT,
    ),
    Kind(
        "firewall-blocks",
        "The macOS firewall may block the job",
        "The application firewall blocks all incoming connections, or has not been told to "
        "allow the job's interpreter. Its prompt cannot be answered over SSH.",
        "The firewall judges by binary, so allow the interpreter again after each upgrade.",
        Proof.STAND_IN,
        explains=_NO_CONNECTION,
    ),
    Kind(
        "bridge-loop",
        "Thunderbolt Bridge forms a loop",
        "Bridged Macs are cabled in a cycle, so broadcasts circle for ever and flood the links.",
        "Turn Thunderbolt Bridge off and give each cable a subnet of its own, or pull one cable.",
        Proof.STAND_IN,
        explains=(*_NO_CONNECTION, "slow-fabric"),
    ),
    Kind(
        "arp-flux",
        "Two interfaces share a subnet",
        "Traffic for one interface can arrive on the other, so a job stalls now and then, or "
        "runs over the slower link. It is confirmed when a peer has learned the wrong MAC.",
        "Give each interface a subnet of its own, or turn one of them off.",
        Proof.FAULT,
        explains=(*_NO_CONNECTION, "slow-fabric"),
    ),
    Kind(
        "port-unreachable",
        "A rank cannot reach the next one",
        "A connection to ringdoctor's own listener, on the port that the job would use, was "
        "refused, dropped or had no route.",
        "Until this hop works, the job waits at start-up and prints nothing.",
        Proof.FAULT,
        avoid="Never test a running job's port with nc or telnet: the rank takes it for its peer.",
    ),
    Kind(
        "mtu-mismatch",
        "The ends of a hop disagree on packet size",
        "Their MTUs differ, or something between them drops full-size packets. Then ping and "
        "start-up work, and the first large message hangs.",
        "Set one MTU on both ends and on every switch between them.",
        Proof.FAULT,
        explains=("probe-failed", "ring-peer-unreachable"),
    ),
)

RISKS = (
    Kind(
        "libmlx-mismatch",
        "A node's libmlx is not the one it should be",
        "The same wheel has another library than on the other nodes, or than its own RECORD "
        "lists. Wheels for different systems differ by right, and are not compared.",
        "Reinstall MLX there with `pip install --force-reinstall`, unless you built it yourself.",
        Proof.FAULT,
        explains=("probe-failed", "silent-corruption"),
    ),
    Kind(
        "slow-fabric",
        "The job runs over a slow link",
        "A hop uses Wi-Fi, or the fabric measured at least three times slower than another that "
        "works. Nothing fails; the job runs at a fraction of its speed.",
        "Use the wired addresses: `ringdoctor check HOSTFILE --write-hostfile best.json`.",
        Proof.FAULT,
    ),
    Kind(
        "fast-synch-enabled",
        "Fast synch is on",
        "With MLX_METAL_FAST_SYNCH=1 the hand-off between the GPU and the CPU can deadlock, and "
        "ending such a rank can lock its GPU until a reboot.",
        "Unset MLX_METAL_FAST_SYNCH. exo sets it itself: start exo with --no-fast-synch. To "
        "learn whether this cluster wedges, run `ringdoctor stress --fast-synch`.",
        Proof.FAULT,
    ),
    Kind(
        "env-mismatch",
        "Nodes set MLX's variables differently",
        "A login file such as /etc/zshenv gives some ranks settings that the others lack.",
        "Set the variable for all ranks in the hostfile's `envs`, or for none.",
        Proof.FAULT,
    ),
    Kind(
        "memory-pressure",
        "A node is short of memory",
        "It is under memory pressure, or its wired-memory limit leaves macOS too little. A rank "
        "that swaps holds up all the others.",
        "Close other programs, or give this node a smaller share of the model.",
        Proof.STAND_IN,
    ),
    Kind(
        "sleep-enabled",
        "A Mac may go to sleep",
        "A job started over SSH does not always keep a Mac awake, and its peers wait for ever.",
        "Or run the job under `caffeinate -i`.",
        Proof.STAND_IN,
    ),
    Kind(
        "known-bad-version",
        "This MLX release has a known fault",
        "Up to 0.32.0 a lost peer hangs the job silently. 0.31.2 also has a race in JACCL's "
        "all_sum that gives wrong values.",
        "Upgrade every node to MLX 0.32.1 or newer.",
        Proof.FAULT,
    ),
)
