"""Which rules each command runs, under the names that --only takes."""

from collections.abc import Callable, Iterator
from functools import partial

from ringdoctor.facts.facts import Facts
from ringdoctor.report.model import Finding, Skip
from ringdoctor.rules import (
    access,
    aftermath,
    agreement,
    files,
    gpu,
    hang,
    hostfile,
    installs,
    interfaces,
    mac,
    ports,
    probes,
    rdma,
    speed,
    stale,
)
from ringdoctor.rules.isolation import isolated

Rule = Callable[[Facts], Iterator[Finding | Skip]]

CHECKS: dict[str, tuple[Rule, ...]] = {
    "hostfile": (hostfile.hostfile_faults, hostfile.foreign_addresses),
    "ports": (ports.blocked_hops, ports.taken_ports),
    "interfaces": (interfaces.mtu_mismatches, speed.slow_fabrics, speed.wifi_in_live_jobs),
    "arp": (interfaces.arp_flux,),
    "mlx": (
        installs.version_skew,
        installs.libmlx_mismatch,
        installs.known_bad_versions,
        installs.environments,
    ),
    "ranks": (stale.stale_ranks,),
    "gpu": (gpu.gpu_faults,),
    "mac": (mac.firewalls, mac.sleepers, mac.short_memory, mac.bridge_loops, mac.cable_order),
    "rdma": (rdma.rdma_faults,),
    # A probe that cannot start must say why, so these name the rules of its preconditions too.
    "probes": (
        probes.failed_probes,
        speed.slow_fabrics,
        hostfile.foreign_addresses,
        ports.blocked_hops,
        ports.taken_ports,
        interfaces.mtu_mismatches,
        rdma.rdma_faults,
    ),
}
_ON_EVERY_NODE = (access.unreached_nodes, gpu.unkillable_processes)
_OF_A_LIVE_JOB = (
    hang.hung_jobs,
    files.unreadable_targets,
    aftermath.ended_jobs,
    gpu.gpu_faults,
    mac.short_memory,
    speed.wifi_in_live_jobs,
    installs.fast_synch_in_live_jobs,
)
_OF_FILES = (hostfile.hostfile_faults, agreement.differing_files, files.given_files)


def run_rules(facts: Facts) -> Iterator[Finding | Skip]:
    evidence = facts.evidence
    if evidence.command == "explain":
        rules = list[Rule](_OF_FILES)
    elif evidence.command in ("diagnose", "watch"):
        rules = [*_ON_EVERY_NODE, *_OF_A_LIVE_JOB]
    else:
        wanted = [rule for name, some in CHECKS.items() if evidence.wants(name) for rule in some]
        rules = [*_ON_EVERY_NODE, access.missing_mlx, *dict.fromkeys(wanted)]
        # Logs that were added to a saved check.
        rules += [files.given_files] if facts.files else []
    for rule in rules:
        yield from isolated(f"the rule {rule.__name__}", partial(rule, facts))
