"""What `check` and `stress` both do before any probe: learn the nodes, and see who is there."""

from collections.abc import Mapping, Sequence

from ringdoctor.cluster.model import Cluster
from ringdoctor.collect import gpu, hops, inventory
from ringdoctor.collect.examine import Observer
from ringdoctor.collect.interpreter import find_interpreter
from ringdoctor.collect.node import Node
from ringdoctor.evidence import NO_HOST, Capture
from ringdoctor.facts.fabrics import Fabric
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.gpu import FAILED, HELD, POISONED
from ringdoctor.parse.processes import Process
from ringdoctor.parse.sockets import ESTABLISHED
from ringdoctor.report.model import Finding
from ringdoctor.rules.hostfile import hostfile_faults
from ringdoctor.rules.rdma import rdma_faults
from ringdoctor.text import counted, listing

_NEED_MLX = ("mlx", "gpu", "probes", "rdma", "mac")
_NEED_NETWORK = ("ports", "interfaces", "arp", "probes", "mac", "rdma")
JACCL_RISK = (
    "The probe will use JACCL. If its start fails or it has to be killed, RDMA resources can "
    "leak, and only a reboot gives them back."
)


def survey(observer: Observer, cluster: Cluster) -> Facts:
    fleet = observer.fleet
    observer.say(f"Reaching {counted(len(cluster.hosts), 'node')}")
    fleet.connect(lambda node: _take_stock(node, cluster, fleet.access.python))
    if any(map(fleet.evidence.wants, _NEED_NETWORK)):
        fleet.evidence.captures.append(Capture(NO_HOST, "fabrics"))
    return observer.facts()


def _take_stock(node: Node, cluster: Cluster, python: str | None) -> None:
    if not node.os:
        return
    wants = node.evidence.wants
    asked = [*inventory.ask_hardware(node), *inventory.ask_interfaces(node)]
    asked += inventory.ask_names(node, cluster)
    if node.is_mac and len(cluster.hosts) > 1 and any(map(wants, _NEED_NETWORK)):
        asked += [inventory.ask_cables(node), *inventory.ask_mac_settings(node)]
        asked += inventory.ask_rdma(node) if cluster.is_jaccl else []
    info = find_interpreter(node, python) if any(map(wants, _NEED_MLX)) else None
    captures = node.record(*asked)
    firewall_on = any(c.source == "firewall" and "State = 1" in c.text for c in captures)
    if info and info.binary and firewall_on:
        node.record(node.run("firewall-app", [inventory.FIREWALL, "--getappblocked", info.binary]))


def occupants(observer: Observer, facts: Facts) -> str:
    """Who else is using the cluster. Empty if nobody is."""
    hostnames = {node.host: node.machine[0] for node in facts.reached}
    if not hops.take_turn(observer.fleet, hostnames):
        return "another ringdoctor is at work on these nodes"
    occupied = running_jobs(observer)
    if not occupied:
        observer.lookout.watch_ports(observer.facts().surroundings.tables)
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
        for host, table in facts.surroundings.tables.items()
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
            gpu.read_gauges(node)
            node.evidence.skip("gpu", "no canary is run while the cluster is in use", node.host)

    if hosts:
        observer.say("Testing the GPUs")
        tested = send_canaries(observer, free)
        observer.fleet.each(only_look)


def send_canaries(observer: Observer, clients: Mapping[str, Sequence[Process]]) -> list[str]:
    """To the hosts in `clients`, unless a job has started. Returns those that got one."""
    fleet, lookout = observer.fleet, observer.lookout
    if not clients or not lookout.is_clear():
        return []
    fleet.each(lambda n: gpu.send_canary(n, clients[n.host]) if n.host in clients else None)
    if not lookout.is_clear():
        # A canary that hung may only have waited behind the new job.
        for node in (node for node in fleet.nodes if node.host in clients):
            pids = [str(process.pid) for process in clients[node.host]]
            pids += lookout.newcomers.get(node.host, ())
            node.keep("canary-clients", text=" ".join(pids) or "unknown")
    return list(clients)


def why_no_probe(facts: Facts, fabric: Fabric) -> str:
    hosts = [stop.host for stop in fabric.stops]
    if absent := [h for h in hosts if not (facts.nodes[h].reached and facts.nodes[h].has_mlx)]:
        return f"there is no MLX to run on {listing(absent)}"
    if stuck := [host for host in hosts if facts.gpus[host].state in (POISONED, HELD, FAILED)]:
        return f"the GPU of {listing(stuck)} takes no work"
    if not facts.connects(fabric):
        return f"not every hop of {fabric.name} works"
    if fabric.backend == "nccl":
        return "NCCL has no send or recv, so only its port to rank 0 was tried"
    if fabric.backend != "ring":
        faults: list[Finding] = [*rdma_faults(facts), *hostfile_faults(facts)]
        unread = any(skip.check == "rdma" for skip in facts.captures.skips.values())
        if unread or any(fault.severity == "error" for fault in faults):
            return "JACCL is probed only once its checks have passed"
    return ""
