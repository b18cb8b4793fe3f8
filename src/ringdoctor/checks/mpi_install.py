"""Open MPI as it is installed: mpirun, the library that MLX loads, and their versions."""

from collections.abc import Iterator

from ringdoctor.checks import check
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.open_mpi import (
    OwnMpirun,
    launcher_names_library,
    node_versions,
    own_mpirun,
    starts_without_launcher,
)
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.knowledge.open_mpi import MPI_LIBRARY_UNUSABLE
from ringdoctor.majority import grouped
from ringdoctor.parse.open_mpi import MpiLibrary
from ringdoctor.report.model import Finding
from ringdoctor.sources.open_mpi import LIBMPI_NAME, MPI_LIBRARY, NODE_MPIRUN, OWN_MPIRUN
from ringdoctor.text import listing

MPIRUN_UNUSABLE = Kind(
    "mpirun-unusable",
    "There is no mpirun that the job can use",
    "mlx.launch runs the first mpirun on its own PATH, with options that came with Open MPI 5. If "
    "that fails, it still exits with 0.",
    "Install Open MPI 5 at the same path on every node and where you run mlx.launch, as with "
    "`brew install open-mpi` or `conda install conda-forge::openmpi`.",
    Proof.FAULT,
    Stage.INSTALLATION,
)
MPI_VERSION_SKEW = Kind(
    "mpi-version-skew",
    "Open MPI versions do not match",
    "Open MPI promises that a job works only with the same version everywhere. Otherwise it may "
    "fail to start, hang or crash.",
    "Install one version at the same path on every node, and where you start the job.",
    Proof.FAULT,
    Stage.INSTALLATION,
    explains=("mpi-failed",),
)


def uses_mpirun(facts: Facts) -> bool:
    return facts.backend.uses_mpirun


@check("mpi", "probes", needs=[OWN_MPIRUN], uses=[LIBMPI_NAME], applies=uses_mpirun)
def unusable_mpirun(facts: Facts) -> Iterator[Finding]:
    mpirun, cluster = own_mpirun(facts), facts.cluster
    if mpirun is None or cluster is None:
        return
    said = [quote("", f"{mpirun.path} --version", mpirun.first_line)]
    if not mpirun.path:
        summary = "There is no mpirun on this machine's PATH"
        yield finding(MPIRUN_UNUSABLE, summary, evidence=[quote("", "which mpirun", "not found")])
    elif not mpirun.version:
        summary = f"{mpirun.path} does not answer as Open MPI's does, and MLX works with no other"
        yield finding(MPIRUN_UNUSABLE, summary, evidence=said)
    elif not mpirun.suits_launcher and not cluster.for_mpirun:
        yield finding(
            MPIRUN_UNUSABLE,
            f"Open MPI {mpirun.version} refuses the `--output :raw` that mlx.launch passes to it",
            # Hosts that were only listed may be meant for mpirun itself.
            "error" if cluster.as_written else "warning",
            evidence=said,
            fix="It works if you run mpirun yourself.",
        )


@check("mpi", "probes", uses=[OWN_MPIRUN, NODE_MPIRUN, MPI_LIBRARY], applies=uses_mpirun)
def mpi_version_skew(facts: Facts) -> Iterator[Finding]:
    mpirun, versions = own_mpirun(facts), node_versions(facts)
    if not (mpirun and mpirun.version):
        return
    odd = {host: version for host, version in versions.items() if version != mpirun.version}
    if odd:
        others = "; ".join(f"{v} on {listing(hosts)}" for v, hosts in grouped(odd).items())
        failed = any(not probe.passed for probe in facts.probes)
        yield finding(
            MPI_VERSION_SKEW,
            f"mpirun is Open MPI {mpirun.version} here, but it is {others}",
            "error" if failed else "warning",
            hosts=odd,
            ranks=facts.ranks_on(odd),
            evidence=(quote(host, "Open MPI", version) for host, version in odd.items()),
        )


@check("probes", uses=[OWN_MPIRUN, MPI_LIBRARY], applies=uses_mpirun)
def unusable_libraries(facts: Facts) -> Iterator[Finding]:
    found = unusable_library_of(facts)
    for why, hosts in grouped({host: _why(library) for host, library in found.items()}).items():
        yield finding(
            MPI_LIBRARY_UNUSABLE,
            f"MLX on {listing(hosts)} {why}, so a rank there would fail or run alone",
            hosts=hosts,
            ranks=facts.ranks_on(hosts),
            evidence=(quote(h, found[h].name, found[h].error or found[h].version) for h in hosts),
            fix=_advice(facts, own_mpirun(facts)),
        )


def unusable_library_of(facts: Facts) -> dict[str, MpiLibrary]:
    libraries = {node.host: node.read(MPI_LIBRARY) for node in facts.reached}
    return {host: found for host, found in libraries.items() if found and not found.usable}


def _why(library: MpiLibrary) -> str:
    if library.version and "Open MPI" not in library.version:
        return f"finds {library.name}, which is not Open MPI"
    return f"cannot load {library.name}"


def _advice(facts: Facts, mpirun: OwnMpirun | None) -> str:
    if not mpirun or starts_without_launcher(facts, mpirun) or launcher_names_library(facts):
        return ""
    flags = " ".join(f"--env {pair}" for pair in mpirun.library_variables)
    if not flags:
        return ""
    return f"Before MLX 0.32.4, mlx.launch does not say where it is. Pass it {flags}."
