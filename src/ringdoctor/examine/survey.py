"""What `check` and `stress` both do before any probe: learn the nodes, and see who is there."""

from collections.abc import Mapping, Sequence

from ringdoctor.cluster.hostfile import is_ipv4
from ringdoctor.cluster.model import Cluster
from ringdoctor.evidence import NO_HOST, Capture
from ringdoctor.examine.observer import Observer
from ringdoctor.facts.facts import Facts
from ringdoctor.parse.processes import Process
from ringdoctor.parse.sockets import ESTABLISHED
from ringdoctor.remote import hops
from ringdoctor.remote.gpu import run_gpu_test
from ringdoctor.remote.interpreter import find_interpreter
from ringdoctor.remote.node import Node
from ringdoctor.sources.gpu import GPU_TEST_NEIGHBOURS
from ringdoctor.sources.network import NEIGHBOURS, PATHS_SOUGHT, RESOLVED_NAME
from ringdoctor.sources.source import When
from ringdoctor.sources.system import MLX
from ringdoctor.text import counted, listing


def survey(observer: Observer, cluster: Cluster) -> Facts:
    fleet = observer.fleet
    observer.say(f"Reaching {counted(len(cluster.hosts), 'node')}")
    fleet.connect(lambda node: _collect(observer, node, cluster))
    if PATHS_SOUGHT in observer.wanted:
        fleet.evidence.captures.append(Capture(NO_HOST, PATHS_SOUGHT.name()))
    return observer.facts()


def _collect(observer: Observer, node: Node, cluster: Cluster) -> None:
    """What the chosen checks want of one node."""
    if not node.os:
        return
    asked = observer.ask_wanted(node, When.ON_LOGIN, When.EACH_LOOK)
    # MLX accepts names for addresses, and each rank resolves its own.
    names = {
        a for m in cluster.members if m.host == node.host for a in m.addresses if not is_ipv4(a)
    }
    asked += [node.request(RESOLVED_NAME, "resolve", name, name=name) for name in sorted(names)]
    if MLX in observer.wanted:
        find_interpreter(node, observer.fleet.access.python)
    node.record(*asked)
    follow_ups = {s: s.follow_up for s in observer.wanted if s.follow_up and s.query(node.os)}
    if follow_ups:
        found = node.captures_of(c for c in [*node.evidence.captures] if c.host == node.host)
        keys = {source: key_for(found) for source, key_for in follow_ups.items()}
        node.record(*(a for s, key in keys.items() if key is not None for a in node.ask(s, key)))


def try_paths(observer: Observer, facts: Facts, *, dial: bool) -> None:
    observer.say("Trying each hop")
    neighbours = NEIGHBOURS in observer.wanted
    hops.try_hops(observer.fleet, facts.fabrics, observer.lookout, dial=dial, neighbours=neighbours)


def occupants(observer: Observer, facts: Facts) -> str:
    """Who else is using the cluster. Empty if nobody is."""
    hostnames = {node.host: node.machine[0] for node in facts.reached}
    if not hops.take_turn(observer.fleet, hostnames):
        return "another ringdoctor is at work on these nodes"
    occupied = running_jobs(observer)
    if not occupied:
        observer.lookout.watch_ports(observer.facts().context.tables)
    return occupied


def running_jobs(observer: Observer) -> str:
    observer.say("Looking for running jobs")
    observer.fleet.each(observer.discover)
    facts = observer.read_until_clear(0)
    hosts = [rank.host for job in facts.jobs for rank in job.live]
    # Another user's ranks cannot be seen, but their connections can.
    ours = {e for fabric in facts.fabrics for stop in fabric.stops for e in stop.endpoints}
    hosts += [
        host
        for host, table in facts.context.tables.items()
        if any(socket.state == ESTABLISHED and socket.local in ours for socket in table)
    ]
    return f"an MLX job is running on {listing(hosts)}" if hosts else ""


def try_gpus(observer: Observer, *, beside_jobs: bool = False, barred: bool = False) -> None:
    """`barred` covers users of the cluster whose processes were not listed, or cannot be."""
    facts = observer.facts()
    hosts = [node.host for node in facts.reached if node.gpu_kind]
    busy = set() if beside_jobs else {rank.host for job in facts.jobs for rank in job.live}
    free = {} if barred else {h: observer.mlx_processes(h) for h in hosts if h not in busy}

    def only_look(node: Node) -> None:
        if node.host in hosts and node.host not in tested:
            node.read_gauges()
            node.evidence.skip(
                "gpu", "the GPU is not tested while the cluster is in use", node.host
            )

    if hosts:
        observer.say("Testing the GPUs")
        tested = run_gpu_tests(observer, free)
        observer.fleet.each(only_look)


def run_gpu_tests(observer: Observer, clients: Mapping[str, Sequence[Process]]) -> list[str]:
    """To the hosts in `clients`, unless a job has started. Returns those that got one."""
    fleet, lookout = observer.fleet, observer.lookout
    if not clients or not lookout.is_clear():
        return []
    fleet.each(lambda n: run_gpu_test(n, clients[n.host]) if n.host in clients else None)
    if not lookout.is_clear():
        # A test that hung may only have waited behind the new job.
        for node in (node for node in fleet.nodes if node.host in clients):
            pids = [str(process.pid) for process in clients[node.host]]
            pids += lookout.newcomers.get(node.host, ())
            node.keep(GPU_TEST_NEIGHBOURS, text=" ".join(pids) or "unknown")
    return list(clients)
