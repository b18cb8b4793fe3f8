"""Each node's MLX and its settings, against the others'."""

from collections.abc import Iterator

from ringdoctor.environment import FAST_SYNCH, TUNING, fast_synch_on
from ringdoctor.facts.facts import Facts
from ringdoctor.knowledge.releases import FIRST_TO_RAISE, JACCL_RACE
from ringdoctor.parse.mlx_info import MlxInfo
from ringdoctor.parse.system import version_tuple
from ringdoctor.report.model import Finding
from ringdoctor.rules.common import finding, grouped, odd_ones, on_host, quote, ranks_on
from ringdoctor.text import listing


def _installs(facts: Facts) -> dict[str, MlxInfo]:
    return {node.host: node.mlx for node in facts.reached if node.mlx and node.mlx.version}


def version_skew(facts: Facts) -> Iterator[Finding]:
    installs = _installs(facts)
    # Builds of one release for different backends carry different suffixes.
    versions = {host: version_tuple(info.version)[:3] for host, info in installs.items()}
    groups = grouped(versions)
    if len(groups) > 1:
        wanted = max(groups, key=lambda version: (len(groups[version]), version))
        odd = [host for host, version in versions.items() if version != wanted]
        parts = [f"{installs[hosts[0]].version} on {listing(hosts)}" for hosts in groups.values()]
        release = ".".join(map(str, wanted))
        yield finding(
            "version-skew",
            f"MLX is {', but '.join(parts)}",
            hosts=odd,
            ranks=ranks_on(facts, odd),
            evidence=(quote(h, installs[h].python, f"mlx {installs[h].version}") for h in odd),
            fix=_install(odd[0], installs[odd[0]], release),
        )
    for host, info in installs.items():
        wheels = {found.name: found.version for found in info.distributions}
        if info.backend and wheels.get("mlx", info.backend.version) != info.backend.version:
            yield finding(
                "version-skew",
                f"{host} has mlx {wheels['mlx']} over {info.backend.name} {info.backend.version}",
                hosts=[host],
                ranks=ranks_on(facts, [host]),
                fix=_install(host, info, wheels["mlx"]),
            )


def _install(host: str, info: MlxInfo, release: str) -> str:
    backend = info.backend.name.removeprefix("mlx-").replace("-", "") if info.backend else "metal"
    package = "mlx" if backend == "metal" else f"mlx[{backend}]"
    return on_host(host, info.python, "-m", "pip", "install", f"{package}=={release}")


def libmlx_mismatch(facts: Facts) -> Iterator[Finding]:
    installs = {host: info for host, info in _installs(facts).items() if info.sha256}
    altered = [
        h for h, i in installs.items() if i.backend and i.backend.recorded_sha256 != i.sha256
    ]
    suspects = {"is not the file that its wheel installed": altered}
    wheels = {
        host: (info.backend.name, info.backend.version, info.backend.tag)
        for host, info in installs.items()
        if info.backend and host not in altered
    }
    suspects["differs although the wheels are named alike"] = [
        host
        for hosts in grouped(wheels).values()
        for host in odd_ones({host: installs[host].sha256 for host in hosts})
    ]
    for how, hosts in suspects.items():
        if hosts:
            yield finding(
                "libmlx-mismatch",
                f"libmlx on {listing(hosts)} {how}",
                "warning",
                hosts=hosts,
                ranks=ranks_on(facts, hosts),
                evidence=(quote(h, installs[h].library, installs[h].sha256) for h in hosts),
            )


def known_bad_versions(facts: Facts) -> Iterator[Finding]:
    versions = {host: info.version for host, info in _installs(facts).items()}
    for version, hosts in grouped(versions).items():
        if () < (release := version_tuple(version)[:3]) < FIRST_TO_RAISE:
            race = ", and its JACCL can give wrong sums" if release == JACCL_RACE else ""
            summary = f"MLX {version} hangs silently when a peer is lost{race}"
            yield finding("known-bad-version", summary, "info", hosts=hosts)


def environments(facts: Facts) -> Iterator[Finding]:
    nodes = [node for node in facts.reached if node.greeting]
    fast = [node.host for node in nodes if fast_synch_on(node.job_env.get(FAST_SYNCH))]
    if fast:
        yield finding(
            "fast-synch-enabled",
            f"Ranks on {listing(fast)} would run with fast synch",
            "warning",
            hosts=fast,
            ranks=ranks_on(facts, fast),
            evidence=(quote(host, "environment", f"{FAST_SYNCH}=1") for host in fast),
        )
    for name in TUNING:
        values = {node.host: node.job_env.get(name, "unset") for node in nodes}
        if odd := odd_ones(values):
            parts = [f"{value} on {listing(hosts)}" for value, hosts in grouped(values).items()]
            # With no majority, the node that sets it is the one to look at.
            odd = [h for h in odd if len(odd) < len(values) or values[h] != "unset"]
            yield finding(
                "env-mismatch",
                f"{name} is {', but '.join(parts)}",
                "warning",
                hosts=odd,
                ranks=ranks_on(facts, odd),
                evidence=(quote(host, "environment", f"{name}: {values[host]}") for host in odd),
            )


def fast_synch_in_live_jobs(facts: Facts) -> Iterator[Finding]:
    """The flag does nothing off Metal."""
    ranks = [
        rank
        for job in facts.jobs
        for rank in job.live
        if rank.fast_synch and facts.nodes[rank.host].is_mac
    ]
    if ranks:
        hosts = [rank.host for rank in ranks]
        summary = f"The job runs with fast synch on {listing(hosts)}"
        yield finding("fast-synch-enabled", summary, "info", hosts=hosts)
