"""What is wrong with a hostfile by itself, and against the nodes that it names."""

from collections import defaultdict
from collections.abc import Iterator

from ringdoctor.backends import backend_named
from ringdoctor.checks import Occasion, check
from ringdoctor.cluster.addresses import is_malformed_address
from ringdoctor.cluster.model import Cluster, Endpoint, is_loopback
from ringdoctor.facts.exo_views import exo_views
from ringdoctor.facts.facts import Facts
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.setup import HOSTFILE_INVALID, WORLD_SIZE_ONE
from ringdoctor.majority import grouped, odd_ones
from ringdoctor.report.model import Finding, Severity
from ringdoctor.sources.network import INTERFACES
from ringdoctor.sources.run import USER_HOSTFILE, USER_RING_FILE
from ringdoctor.text import listing, rank_listing


@check(
    "hostfile",
    on=Occasion.BEFORE_JOB | Occasion.FILES,
    uses=[INTERFACES, USER_HOSTFILE, USER_RING_FILE],
)
def hostfile_faults(facts: Facts) -> Iterator[Finding]:
    for cluster in facts.hostfiles:
        if len(cluster.members) == 1 and not exo_views(facts):
            yield finding(
                WORLD_SIZE_ONE,
                f"Only {cluster.hosts[0]} is listed, so its rank would be alone",
                "warning",
                hosts=cluster.hosts,
                ranks=[0],
                evidence=[quote("", cluster.origin or "--hosts", cluster.hosts[0])],
            )
        elif backend_named(cluster.backend).has_socket_ring:
            machines = [_machine(facts, member.host) for member in cluster.members]
            yield from _unequal_counts(cluster)
            yield from _repeated_addresses(cluster, machines, facts)
            yield from _placement(cluster, machines)
        yield from _malformed_addresses(cluster)
        if cluster is facts.cluster:
            yield from _loopback_coordinator(cluster, facts)


def _invalid(
    cluster: Cluster, ranks: list[int], summary: str, severity: Severity = "error"
) -> Finding:
    members = [cluster.members[rank] for rank in ranks]
    return finding(
        HOSTFILE_INVALID,
        summary,
        severity,
        hosts=(member.host for member in members),
        ranks=ranks,
        evidence=(
            quote(m.host, cluster.origin or "--hosts", f"rank {rank}: ips {list(m.addresses)}")
            for rank, m in zip(ranks, members, strict=True)
        ),
    )


def _machine(facts: Facts, host: str) -> object:
    """Equal for the hosts that are one machine."""
    if node := facts.nodes.get(host):
        return node.machine
    return "here" if is_loopback(host) else host.rpartition("@")[2]


def _malformed_addresses(cluster: Cluster) -> Iterator[Finding]:
    """MLX takes host names too, so only what can be neither is a fault."""
    backend = backend_named(cluster.backend)
    if backend.has_socket_ring:
        used = [member.addresses for member in cluster.members]
    else:
        used = [cluster.members[0].addresses[:1]] if backend.has_coordinator else []
    wrong = {rank: list(filter(is_malformed_address, own)) for rank, own in enumerate(used)}
    if ranks := [rank for rank, addresses in wrong.items() if addresses]:
        addresses = listing(dict.fromkeys(a for rank in ranks for a in wrong[rank]))
        yield _invalid(cluster, ranks, f"Neither an IP address nor a host name: {addresses}")


def _unequal_counts(cluster: Cluster) -> Iterator[Finding]:
    counts = {rank: len(member.addresses) for rank, member in enumerate(cluster.members)}
    if cluster.origin and (odd := odd_ones(counts)):
        sizes = [f"{rank_listing(ranks)}: {n}" for n, ranks in grouped(counts).items()]
        summary = f"Every rank needs the same number of addresses ({'; '.join(sizes)})"
        yield _invalid(cluster, odd, summary)


def _repeated_addresses(
    cluster: Cluster, machines: list[object], facts: Facts
) -> Iterator[Finding]:
    members = cluster.members
    holders: dict[str, list[int]] = defaultdict(list)
    endpoints: dict[Endpoint, list[int]] = defaultdict(list)
    for rank, member in enumerate(members):
        for address, ports in zip(member.addresses, member.ports, strict=False):
            holders[address].append(rank)
            endpoints[Endpoint(address, ports[0])].append(rank)
    for address, ranks in holders.items():
        if not is_loopback(address) and len({machines[rank] for rank in ranks}) > 1:
            hosts = listing(members[rank].host for rank in ranks)
            # The node that has the address is not the one to correct.
            nodes = facts.nodes
            lacking = [r for r in ranks if (n := nodes.get(members[r].host)) and n.lacks(address)]
            yield _invalid(cluster, lacking or ranks, f"{address} is given to {hosts}")
    for endpoint, ranks in endpoints.items():
        if len(ranks) > 1:
            yield _invalid(cluster, ranks, f"{endpoint} is listed more than once")


def _placement(cluster: Cluster, machines: list[object]) -> Iterator[Finding]:
    """Ranks that share a machine, and loopback addresses of ranks that do not."""
    members, sharing = cluster.members, grouped(dict(enumerate(machines)))
    if len(sharing) == 1:
        if not all(map(is_loopback, cluster.hosts)) and cluster.origin:
            summary = f"Every rank is on one machine, {listing(cluster.hosts)}"
            yield _invalid(cluster, list(range(len(members))), summary, "warning")
        return
    cut_off = [
        rank
        for rank, member in enumerate(members)
        if any(map(is_loopback, member.addresses)) and machines[rank] != machines[rank - 1]
    ]
    if cut_off:
        summary = f"A peer on another machine cannot reach the loopback of {rank_listing(cut_off)}"
        yield _invalid(cluster, cut_off, summary)
    for ranks in sharing.values():
        if len(ranks) > 1:
            host = members[ranks[0]].host
            summary = f"{host} is listed {len(ranks)} times, so {rank_listing(ranks)} share it"
            yield _invalid(cluster, ranks, summary, "warning")


def _loopback_coordinator(cluster: Cluster, facts: Facts) -> Iterator[Finding]:
    hub, *spokes = (facts.nodes[member.host] for member in cluster.members)
    addresses = cluster.members[0].addresses[:1] if facts.backend.has_coordinator else ()
    cut_off = [rank for rank, spoke in enumerate(spokes, 1) if spoke.machine != hub.machine]
    if cut_off and any(is_loopback(hub.resolve(name)) for name in addresses):
        summary = f"The coordinator is on loopback, out of reach of {rank_listing(cut_off)}"
        yield _invalid(cluster, [0], summary)
