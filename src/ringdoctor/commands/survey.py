"""What `check` and `stress` both do before any probe: learn the nodes, and see who is there."""

from ringdoctor.cluster.model import Cluster
from ringdoctor.collect import gpu, hops, inventory
from ringdoctor.collect.examine import Observer
from ringdoctor.collect.interpreter import find_interpreter
from ringdoctor.collect.node import Node
from ringdoctor.evidence import NO_HOST, Capture
from ringdoctor.facts.fabrics import Fabric
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.gpu import FAILED, HELD, POISONED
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
    return running_jobs(observer)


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


def try_gpus(observer: Observer, *, beside_jobs: bool = False) -> None:
    facts = observer.facts()
    busy = {rank.host for job in facts.jobs for rank in job.live}

    def one(node: Node) -> None:
        if node.host in busy and not beside_jobs:
            gpu.read_gauges(node)
            node.evidence.skip("gpu", "no canary is run beside a live job", node.host)
        else:
            gpu.send_canary(node, observer.mlx_processes(node.host))

    if any(node.gpu_kind for node in facts.reached):
        observer.say("Testing the GPUs")
        observer.fleet.each(lambda node: one(node) if facts.nodes[node.host].gpu_kind else None)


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
