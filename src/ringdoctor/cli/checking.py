"""Running `check` and `stress`."""

from pathlib import Path

from ringdoctor.cli.options import ClusterOptions
from ringdoctor.cli.session import Session
from ringdoctor.cluster.model import LOOPBACK
from ringdoctor.commands.best_hostfile import best_fabric, hostfile_over
from ringdoctor.commands.check import CheckOptions, check
from ringdoctor.commands.stress import StressOptions, stress
from ringdoctor.errors import InputError
from ringdoctor.evidence import JOB_STARTED, NO_HOST
from ringdoctor.facts.facts import Facts
from ringdoctor.rules.table import CHECKS

_TWO_LOCAL_RANKS = f"{LOOPBACK},{LOOPBACK}"


def run_check(
    session: Session,
    hostfile: Path | None,
    where: ClusterOptions,
    options: CheckOptions,
    only: list[str],
    best_hostfile: Path | None,
) -> int:
    names = [name.strip().lower() for given in only for name in given.split(",")]
    for name in set(names) - CHECKS.keys():
        raise InputError(f"--only {name}: the checks are {', '.join(CHECKS)}")
    session.evidence.only = tuple(names)
    cluster = session.cluster(hostfile, where, _TWO_LOCAL_RANKS)
    if best_hostfile:
        session.delivery.claim(best_hostfile)
    with session.fleet(cluster) as fleet:
        check(fleet, cluster, options, session.progress)
    if best_hostfile:
        _write_hostfile(session, best_hostfile)
    return session.delivery.finish(session.evidence)


def _write_hostfile(session: Session, path: Path) -> None:
    facts = Facts(session.evidence)
    fabric = best_fabric(facts)
    if facts.captures.get(NO_HOST, "vital-skip", JOB_STARTED):
        session.evidence.skip("write-hostfile", f"the check ended early, so {path} was not written")
    elif fabric is None:
        session.evidence.skip(
            "write-hostfile", f"no fabric passed, so {path} was not written", vital=True
        )
    elif session.delivery.write(path, hostfile_over(fabric, session.document)):
        session.evidence.note(f"Wrote {path}, which runs over {fabric.name}.")


def run_stress(
    session: Session, hostfile: Path | None, where: ClusterOptions, options: StressOptions
) -> int:
    cluster = session.cluster(hostfile, where, _TWO_LOCAL_RANKS)
    with session.fleet(cluster) as fleet:
        stress(
            fleet,
            cluster,
            options,
            session.progress,
            lambda: session.delivery.keep_bundle(session.evidence),
        )
    return session.delivery.finish(session.evidence)
