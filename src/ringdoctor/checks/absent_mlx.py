"""Nodes on which no interpreter can import MLX."""

from collections.abc import Iterator, Sequence

from ringdoctor.checks import check
from ringdoctor.evidence import Capture
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.findings import finding, install_command, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.parse.mlx_info import MlxInfo
from ringdoctor.report.model import Finding
from ringdoctor.sources.system import MLX
from ringdoctor.text import last_line, listing

MLX_MISSING = Kind(
    "mlx-missing",
    "A node has no working MLX",
    "None of the interpreters that were tried could import mlx.core.",
    "Install MLX there (on Linux, `mlx[cpu]` or `mlx[cuda]`). If another interpreter already "
    "has it, name that one with --python.",
    Proof.FAULT,
    Stage.INSTALLATION,
)

_SYSTEM_FOLDERS = ("/usr/bin/", "/usr/local/bin/", "/bin/", "/opt/homebrew/bin/", "/Library/")


@check()
def missing_mlx(facts: Facts) -> Iterator[Finding]:
    attempts = {
        node.host: tried
        for node in facts.reached
        if not node.has_mlx and (tried := node.captures.all(MLX))
    }
    if not attempts:
        return
    evidence, fixes = [], []
    for host, tried in attempts.items():
        node = facts.nodes[host]
        intended = _intended_interpreter(node, tried)
        info = node.captures.value(MLX, intended)
        why = info.error if info else last_line(intended.error) or "it printed nothing"
        others = listing(capture.key for capture in tried if capture is not intended)
        also = f" (also tried {others})" if others else ""
        evidence.append(quote(host, intended.key, why + also))
        fixes.append(_install_or_look(node, intended.key, info))
    yield finding(
        MLX_MISSING,
        f"MLX cannot be imported on {listing(attempts)}",
        hosts=attempts,
        ranks=facts.ranks_on(attempts),
        evidence=evidence,
        fix=fixes[0],
    )


def _intended_interpreter(node: NodeFacts, tried: Sequence[Capture]) -> Capture:
    """The attempt that the user most likely meant to work.

    The search ends at the system's own interpreter, so the last attempt says the least.
    """
    ran = [(capture, info) for capture in tried if (info := node.captures.value(MLX, capture))]
    broken = [capture for capture, info in ran if info.library]
    partial = [capture for capture, info in ran if info.distributions]
    own = [capture for capture, _ in ran if not capture.key.startswith(_SYSTEM_FOLDERS)]
    return [*broken, *partial, *own, tried[-1]][0]


def _install_or_look(node: NodeFacts, python: str, info: MlxInfo | None) -> str:
    """An MLX that is there but broken needs its traceback read. Linux has to choose a build."""
    if info and not info.distributions and node.platform.has_metal:
        return install_command(node.host, info, "mlx")
    # There `pip install mlx` brings no library.
    if info and not (node.platform.has_metal or info.library or info.backends):
        return install_command(node.host, info, "mlx[cpu]")
    return on_host(node.host, python, "-c", "import mlx.core")
