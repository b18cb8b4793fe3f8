"""macOS's application firewall."""

from collections.abc import Iterator

from msgspec.structs import replace

from ringdoctor.checks import PATHS, check, several_nodes
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.links import OK
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.parse.system import parse_app_blocked, parse_firewall_state
from ringdoctor.report.model import Finding, Skip
from ringdoctor.sources.source import (
    FIXED_FORMAT,
    KeyHolds,
    Query,
    Reader,
    Redaction,
    Source,
    When,
    from_text,
)
from ringdoctor.sources.system import MLX

FIREWALL_BLOCKS = Kind(
    "firewall-blocks",
    "The macOS firewall may block the job",
    "The application firewall blocks all incoming connections, or has not been told to allow "
    "the job's interpreter. Its prompt cannot be answered over SSH.",
    "Allow the job's interpreter in the firewall, and again after each upgrade of Python: the "
    "firewall goes by the binary.",
    Proof.STAND_IN,
    Stage.NETWORK_SETTINGS,
    explains=("port-unreachable", "probe-failed", "ring-peer-unreachable"),
)


_TOOL = "/usr/libexec/ApplicationFirewall/socketfilterfw"
_BLOCK_ALL = 2
_MANAGED = -1


def _state_unless_managed(text: str) -> int:
    """Under device management the tool may refuse even to read its settings."""
    return _MANAGED if "managed Mac" in text else parse_firewall_state(text)


FIREWALL_STATE = Source(
    "mac",
    macos=Query(
        "firewall", from_text(_state_unless_managed), FIXED_FORMAT, (_TOOL, "--getglobalstate")
    ),
    when=When.ON_LOGIN,
)


def _binary_to_ask_about(node: Reader) -> str | None:
    """The job's interpreter, if the firewall is on."""
    mlx = node.latest(MLX)
    is_on = (node.read(FIREWALL_STATE) or 0) > 0
    return mlx.binary if mlx and mlx.binary and is_on else None


FIREWALL_RULE = Source(
    "mac",
    macos=Query(
        "firewall-app",
        from_text(parse_app_blocked),
        Redaction(key=KeyHolds.PATH),
        (_TOOL, "--getappblocked", "{key}"),
    ),
    follow_up=_binary_to_ask_about,
)


@check("mac", needs=[FIREWALL_STATE], uses=[FIREWALL_RULE, MLX, *PATHS], applies=several_nodes)
def firewalls(facts: Facts) -> Iterator[Finding | Skip]:
    if len({node.machine for node in facts.reached}) < 2:
        return
    for node in facts.reached:
        state, blocked = node.read(FIREWALL_STATE), node.captures.latest(FIREWALL_RULE)
        python = node.mlx.binary or node.mlx.python if node.mlx else "python3"
        if state == _MANAGED:
            yield Skip("mac", node.host, "a managed Mac does not show its firewall's settings")
        elif state == _BLOCK_ALL:
            yield _blocks(facts, node, "blocks all incoming connections", ["--setblockall", "off"])
        elif state and blocked:
            yield _blocks(facts, node, f"blocks {python}", ["--unblockapp", python])
        elif state and blocked is None:
            steps = ["--add", python], ["--unblockapp", python]
            found = _blocks(facts, node, f"has no rule for {python}", *steps)
            # Signed programs are let in without a rule.
            severity = "info" if _lets_connections_in(facts, node) else "warning"
            yield replace(found, severity=severity, confidence="possible")


def _lets_connections_in(facts: Facts, node: NodeFacts) -> bool:
    links = [link for fabric in facts.needed_fabrics for link in facts.links(fabric)]
    return {link.state for link in links if link.hop.target.host == node.host} == {OK}


def _blocks(facts: Facts, node: NodeFacts, what: str, *steps: list[str]) -> Finding:
    answers = [*node.captures.all(FIREWALL_STATE)[-1:], *node.captures.all(FIREWALL_RULE)[-1:]]
    return finding(
        FIREWALL_BLOCKS,
        f"The firewall on {node.host} {what}",
        "warning",
        "likely",
        hosts=[node.host],
        ranks=facts.ranks_on([node.host]),
        evidence=(quote(node.host, "socketfilterfw", answer.text) for answer in answers),
        fix="\n".join(on_host(node.host, "sudo", _TOOL, *step) for step in steps),
    )
