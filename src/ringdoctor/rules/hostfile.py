"""What is wrong with a hostfile by itself, and against the nodes that it names."""

from collections import defaultdict
from collections.abc import Iterator

from ringdoctor.cluster.hostfile import is_ipv4
from ringdoctor.cluster.model import Cluster, is_loopback
from ringdoctor.environment import FAST_SYNCH, assignments, fast_synch_on
from ringdoctor.facts.facts import Facts
from ringdoctor.report.model import Finding, Severity
from ringdoctor.rules.common import finding, grouped, odd_ones, quote
from ringdoctor.text import counted, listing, rank_listing

# jaccl/mesh_impl.h and ring_impl.h
_MAX_MESH_RANKS = 8
_MAX_RING_CABLES = 4


def hostfile_faults(facts: Facts) -> Iterator[Finding]:
    for cluster in facts.hostfiles:
        if len(cluster.members) == 1:
            summary = f"Only {cluster.hosts[0]} is listed, so its rank would be alone"
            yield finding("world-size-one", summary, "warning", hosts=cluster.hosts, ranks=[0])
        elif cluster.is_jaccl:
            yield from _rdma_matrix(cluster)
        elif cluster.backend == "ring":
            yield from _ring_addresses(cluster, facts)
        if cluster is facts.cluster:
            yield from _loopback_coordinator(cluster, facts)
        if fast_synch_on(assignments(cluster.envs).get(FAST_SYNCH)):
            yield finding(
                "fast-synch-enabled",
                "The job's environment turns fast synch on for every rank",
                "warning",
                evidence=[quote("", cluster.origin or "--env", f"{FAST_SYNCH}=1")],
            )


def _invalid(
    cluster: Cluster, ranks: list[int], summary: str, severity: Severity = "error"
) -> Finding:
    members = [cluster.members[rank] for rank in ranks]
    return finding(
        "hostfile-invalid",
        summary,
        severity,
        hosts=(member.host for member in members),
        ranks=ranks,
        evidence=(
            quote(m.host, cluster.origin or "--hosts", f"rank {rank}: ips {list(m.addresses)}")
            for rank, m in zip(ranks, members, strict=True)
        ),
    )


def _ring_addresses(cluster: Cluster, facts: Facts) -> Iterator[Finding]:
    members = cluster.members

    def machine(host: str) -> object:
        node = facts.nodes.get(host)
        return node.machine if node else "here" if is_loopback(host) else host.rpartition("@")[2]

    counts = {rank: len(member.addresses) for rank, member in enumerate(members)}
    if cluster.origin and (odd := odd_ones(counts)):
        sizes = [f"{rank_listing(ranks)}: {n}" for n, ranks in grouped(counts).items()]
        summary = f"Every rank needs the same number of addresses ({'; '.join(sizes)})"
        yield _invalid(cluster, odd, summary)
    holders: dict[str, list[int]] = defaultdict(list)
    endpoints: dict[tuple[str, int], list[int]] = defaultdict(list)
    for rank, member in enumerate(members):
        for address, ports in zip(member.addresses, member.ports, strict=False):
            holders[address].append(rank)
            endpoints[address, ports[0]].append(rank)
    for address, ranks in holders.items():
        if not is_loopback(address) and len({machine(members[r].host) for r in ranks}) > 1:
            hosts = listing(members[rank].host for rank in ranks)
            # The node that has the address is not the one to mend.
            nodes = facts.nodes
            lacking = [r for r in ranks if (n := nodes.get(members[r].host)) and n.lacks(address)]
            yield _invalid(cluster, lacking or ranks, f"{address} is given to {hosts}")
    for (address, port), ranks in endpoints.items():
        if len(ranks) > 1:
            yield _invalid(cluster, ranks, f"{address}:{port} is listed more than once")
    machines = grouped({rank: machine(member.host) for rank, member in enumerate(members)})
    if len(machines) == 1:
        if not all(map(is_loopback, cluster.hosts)) and cluster.origin:
            summary = f"Every rank is on one machine, {listing(cluster.hosts)}"
            yield _invalid(cluster, list(counts), summary, "warning")
        return
    cut_off = [
        rank
        for rank, member in enumerate(members)
        if any(map(is_loopback, member.addresses))
        and machine(member.host) != machine(members[rank - 1].host)
    ]
    if cut_off:
        summary = f"A peer on another machine cannot dial the loopback of {rank_listing(cut_off)}"
        yield _invalid(cluster, cut_off, summary)
    for ranks in machines.values():
        if len(ranks) > 1:
            host = members[ranks[0]].host
            summary = f"{host} is listed {len(ranks)} times, so {rank_listing(ranks)} share it"
            yield _invalid(cluster, ranks, summary, "warning")


def _loopback_coordinator(cluster: Cluster, facts: Facts) -> Iterator[Finding]:
    cut_off = [
        spoke.rank
        for fabric in facts.fabrics
        if fabric.backend != "ring" and is_loopback((hub := fabric.stops[0]).address)
        for spoke in fabric.stops[1:]
        if facts.nodes[spoke.host].machine != facts.nodes[hub.host].machine
    ]
    if cut_off:
        summary = f"The coordinator is on loopback, out of reach of {rank_listing(cut_off)}"
        yield _invalid(cluster, [0], summary)


def _rdma_matrix(cluster: Cluster) -> Iterator[Finding]:
    members, size = cluster.members, len(cluster.members)
    if not members[0].addresses:
        yield _invalid(cluster, [0], "Rank 0 is JACCL's coordinator, and needs an address")
    if misshapen := [r for r, m in enumerate(members) if len(m.rdma) != size or m.rdma[r]]:
        summary = (
            f"The rdma list of {rank_listing(misshapen)} must have {size} entries, "
            "with null in the rank's own place"
        )
        yield _invalid(cluster, misshapen, summary)
        return
    if cluster.backend == "jaccl" and size > _MAX_MESH_RANKS:
        yield _invalid(cluster, [], f"A JACCL mesh holds {_MAX_MESH_RANKS} ranks; use jaccl-ring")
    cables = {(r, p): len(members[r].rdma[p]) for r in range(size) for p in cluster.rdma_peers(r)}
    ring = {cables[rank, (rank + step) % size] for rank in range(size) for step in (1, -1)}
    unjoined = sorted({(min(pair), max(pair)) for pair, count in cables.items() if not count})
    if 0 in ring:
        ranks = [rank for pair in unjoined for rank in pair]
        pairs = listing(f"{members[a].host}-{members[b].host}" for a, b in unjoined)
        yield finding(
            "world-size-one",
            f"Neighbours have no RDMA device facing each other ({pairs}), so JACCL rejects the "
            "group or leaves each rank alone",
            hosts=(members[rank].host for rank in ranks),
            ranks=ranks,
            fix="List the hosts in the order in which they are cabled.",
        )
    elif unjoined:
        summary = (
            f"A JACCL mesh needs a cable between every two ranks, and lacks "
            f"{counted(len(unjoined), 'cable')}; these hosts do form a ring, for jaccl-ring"
        )
        yield _invalid(cluster, sorted({rank for pair in unjoined for rank in pair}), summary)
    elif cluster.backend == "jaccl-ring" and (len(ring) > 1 or max(ring) > _MAX_RING_CABLES):
        summary = f"A JACCL ring needs equally many cables on each hop, {_MAX_RING_CABLES} at most"
        yield _invalid(cluster, [], summary)


def foreign_addresses(facts: Facts) -> Iterator[Finding]:
    cluster = facts.cluster
    members = cluster.members if cluster else ()
    # Outside the ring backend, only rank 0's address is ever used.
    for rank, member in enumerate(
        members if cluster and cluster.backend == "ring" else members[:1]
    ):
        node = facts.nodes[member.host]
        for name in member.addresses if node.reached else ():
            address = node.resolve(name)
            if not is_ipv4(address):
                why = "MLX cannot use IPv6" if ":" in name else "that name does not resolve there"
            elif node.lacks(address):
                why = "none of its interfaces has it"
            else:
                continue
            own = [f"{a} on {i.name}" for a, i in node.owners.items() if not is_loopback(a)]
            yield finding(
                "address-not-on-host",
                f"{member.host} is given the address {name}, but {why}",
                hosts=[member.host],
                ranks=[rank],
                evidence=[quote(member.host, "interfaces", f"it has {listing(own) or 'no other'}")],
            )
