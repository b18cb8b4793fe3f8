"""Hostfiles that mlx.launch refuses, or runs on another backend than they seem to ask for.

From _distributed_utils/common.py and launch.py of MLX 0.31.2 to 0.32.5.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ringdoctor.checks import Occasion, check
from ringdoctor.cluster.model import AsWritten, Cluster, jaccl_takes_ring
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.launch import launch_of
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.knowledge.releases import Release
from ringdoctor.knowledge.setup import HOSTFILE_INVALID
from ringdoctor.parse.system import version_tuple
from ringdoctor.report.model import Finding, Severity
from ringdoctor.sources.run import USER_HOSTFILE
from ringdoctor.sources.system import MLX
from ringdoctor.text import listing, rank_listing

OTHER_BACKEND = Kind(
    "other-backend",
    "The job would run on another backend",
    "mlx.launch goes by --backend, then by the hostfile's `backend`, and else picks NCCL with a "
    "CUDA build and the TCP ring with any other. It never goes by the RDMA devices.",
    'Name the backend in the hostfile, as in {"backend": "ring", "envs": [], "hosts": [...]}, or '
    "give the same --backend to mlx.launch and to ringdoctor.",
    Proof.FAULT,
    Stage.HOSTFILE,
)


@dataclass(frozen=True)
class Refusal:
    """Something with which mlx.launch starts no job."""

    what: str
    fix: str
    ranks: Sequence[int] = ()
    # The first and the last release that refuse it, where it is not all of them.
    first: Release = ()
    last: Release = ()

    def holds_for(self, release: Release) -> bool:
        return self.first <= release <= (self.last or release)

    @property
    def releases(self) -> str:
        number = ".".join(map(str, self.first or self.last))
        return f" of MLX {number} and {'newer' if self.first else 'older'}" if number else ""


def refusals(cluster: Cluster, written: AsWritten) -> Iterator[Refusal]:
    """Those of a JACCL hostfile's shape are `rdma_matrix`'s."""
    lacks = {'"backend"': written.lacks_backend_key, '"envs"': written.lacks_envs_key}
    if keys := [key for key, is_lacking in lacks.items() if is_lacking]:
        fix = f'Give it all three keys: "backend": "{cluster.backend}", "envs": [] and "hosts".'
        yield Refusal(f"an object without {listing(keys)}", fix, last=(0, 32, 0))
    bare = [rank for rank, member in enumerate(cluster.members) if not member.addresses]
    # With only some of them bare, the counts differ, and `hostfile_faults` says so.
    if cluster.backend == "ring" and len(bare) == len(cluster.members):
        yield Refusal('a ring whose hosts have no "ips"', "")
    if cluster.backend == "nccl" and 0 in bare:
        yield Refusal("NCCL with no address for rank 0", "", [0])
    spaces = "Take the spaces out."
    if ranks := written.padded_values:
        yield Refusal(
            f"spaces around an address or a device of {rank_listing(ranks)}", spaces, ranks
        )
    if (ranks := written.padded_hosts) and cluster.backend != "mpi":
        # Until then the name was not quoted, and the shell dropped them.
        yield Refusal(f"spaces around the name of {rank_listing(ranks)}", spaces, ranks, (0, 32, 0))
    if (ranks := written.empty_for_self) and cluster.is_jaccl:
        what = f"[] in the own place of {rank_listing(ranks)} in the rdma list"
        yield Refusal(what, "Put null there.", ranks)
    if (ranks := written.null_for_peer) and _falls_back_to_ring(cluster):
        what = 'the backend "jaccl" on hosts that are cabled only as a ring'
        yield Refusal(what, 'Ask for "jaccl-ring".', ranks, (0, 32, 2))


@check("hostfile", on=Occasion.BEFORE_JOB | Occasion.FILES, uses=[MLX, USER_HOSTFILE])
def launchable(facts: Facts) -> Iterator[Finding]:
    versions = {node.mlx_version: None for node in facts.reached if node.mlx_version}
    if (launch := launch_of(facts)) and launch.release:
        versions = {launch.release: None}
    for cluster in facts.hostfiles:
        if written := cluster.as_written:
            for refusal in refusals(cluster, written):
                yield from _refused(cluster, refusal, list(versions))
            yield from _other_backend(facts, cluster, written)


def _refused(cluster: Cluster, refusal: Refusal, versions: Sequence[str]) -> Iterator[Finding]:
    """The launcher may run on any node, so it is an error only if each one's would refuse."""
    refusing = [version for version in versions if refusal.holds_for(version_tuple(version)[:3])]
    if versions and not refusing:
        return
    certain = len(refusing) == len(versions) if versions else not refusal.releases
    severity: Severity = "error" if certain else "warning"
    found = f"; the nodes have {listing(versions)}" if versions and refusal.releases else ""
    yield finding(
        HOSTFILE_INVALID,
        f"mlx.launch{refusal.releases} starts no job from {refusal.what}{found}",
        severity,
        hosts=(cluster.members[rank].host for rank in refusal.ranks),
        ranks=refusal.ranks,
        evidence=[quote("", cluster.origin, refusal.what)],
        fix=refusal.fix,
    )


def _other_backend(facts: Facts, cluster: Cluster, written: AsWritten) -> Iterator[Finding]:
    cuda = [node.host for node in facts.reached if node.gpu_kind == "cuda"]
    picked = "NCCL" if cuda else "the TCP ring"
    if written.backend_unnamed and cluster.is_jaccl:
        bare = not cuda and not all(member.addresses for member in cluster.members)
        then = ', and refuse it for lack of "ips"' if bare else ""
        summary = f"Without --backend, mlx.launch would take this for {picked}, not JACCL{then}"
        said = "it lists RDMA devices, and names no backend"
        fix = f"Its devices suit {'jaccl-ring' if cluster.is_rdma_ring else 'jaccl'}."
    elif written.backend_unnamed and cuda and len(cuda) == len(facts.reached):
        summary = "Without --backend, mlx.launch would pick NCCL, while the ring was checked"
        said, fix = f"it names no backend, and MLX is the CUDA build on {listing(cuda)}", ""
    elif _falls_back_to_ring(cluster) and not cluster.asks_for_rdma_ring:
        summary = "The hosts are cabled only as a ring, so JACCL would run as one, not as a mesh"
        said, fix = "some ranks have no RDMA device facing each other", 'Ask for "jaccl-ring".'
    else:
        return
    evidence = [quote("", cluster.origin, said)]
    yield finding(OTHER_BACKEND, summary, "warning", evidence=evidence, fix=fix)


def _falls_back_to_ring(cluster: Cluster) -> bool:
    """By the cables alone: mlx.launch looks at no variable before it refuses them."""
    return cluster.backend == "jaccl" and jaccl_takes_ring(cluster.rdma_matrix, asked=False)
