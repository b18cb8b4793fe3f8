"""Running `diagnose`."""

from pathlib import Path

from msgspec.structs import replace

from ringdoctor.cli.options import ClusterOptions
from ringdoctor.cli.session import Session
from ringdoctor.cluster.model import Member
from ringdoctor.collect.inputs import read_log
from ringdoctor.commands.diagnose import diagnose
from ringdoctor.commands.pids import resolve_pids
from ringdoctor.facts.examination import Examination
from ringdoctor.transport.local import is_this_machine

THIS_MACHINE = "localhost"


def run_diagnose(
    session: Session,
    pids: list[int],
    hostfile: Path | None,
    where: ClusterOptions,
    logs: list[Path],
    stall_seconds: float,
) -> int:
    evidence, targets = session.evidence, resolve_pids(pids)
    cluster = session.cluster(hostfile, where, THIS_MACHINE)
    names = list(dict.fromkeys([*map(str, logs), *targets.logs]))
    evidence.captures += map(read_log, names)
    found_any = bool(targets.pids or targets.cluster)
    for complaint in targets.complaints:
        evidence.skip("ranks", complaint, THIS_MACHINE, vital=not found_any)
    if pids and not found_any:
        return session.delivery.finish(evidence)
    terms = Examination(stall_seconds)
    if targets.cluster:
        cluster = targets.cluster if hostfile is None and where.hosts is None else cluster
        terms = replace(terms, port=targets.cluster.first_port)
    elif targets.pids:
        here = next(filter(is_this_machine, cluster.hosts), THIS_MACHINE)
        if here not in cluster.hosts:
            cluster = replace(cluster, members=(*cluster.members, Member(here)))
        terms = replace(terms, pids={here: tuple(targets.pids)})
    with session.fleet(cluster) as fleet:
        diagnose(fleet, terms, names, session.progress)
    return session.delivery.finish(session.evidence)
