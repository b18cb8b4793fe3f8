"""macOS's application firewall."""

from collections.abc import Iterator

from msgspec.structs import replace

from ringdoctor.checks import PATHS, check, several_nodes
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.links import DROPPED, OK, Link
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.parse.system import parse_app_blocked, parse_firewall_apps, parse_firewall_state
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


def may_be_on(node: Reader) -> bool:
    return bool(node.read(FIREWALL_STATE))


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
FIREWALL_APPS = Source(
    "mac",
    macos=Query(
        "firewall-apps",
        from_text(parse_firewall_apps),
        argv=(_TOOL, "--listapps"),
        # What else is installed is the user's own business.
        keep=r"(?im)^.*total number of app.*|^\d+ ?:.*(?:python|pypy|/exo\b).*\n.*",
    ),
    follow_up=lambda node: "" if _binary_to_ask_about(node) else None,
)


@check(
    "mac",
    needs=[FIREWALL_STATE],
    uses=[FIREWALL_RULE, FIREWALL_APPS, MLX, *PATHS],
    applies=several_nodes,
)
def firewalls(facts: Facts) -> Iterator[Finding | Skip]:
    if len({node.machine for node in facts.reached}) < 2:
        return
    for node in facts.reached:
        state = node.read(FIREWALL_STATE)
        if state == _BLOCK_ALL:
            yield _blocks(facts, node, "blocks all incoming connections", ["--setblockall", "off"])
        elif state == _MANAGED:
            yield Skip("mac", node.host, "a managed Mac does not show its firewall's settings")
        elif state:
            yield from _for_the_interpreter(facts, node)


def _for_the_interpreter(facts: Facts, node: NodeFacts) -> Iterator[Finding]:
    python = (node.mlx.binary or node.mlx.python) if node.mlx else "python3"
    allowed, incoming_hops = _is_allowed(node, python), _incoming_links(facts, node)
    add = ["--add", python], ["--unblockapp", python]
    # The kernel completes the connection, and the firewall keeps it from `accept`.
    held = any(
        link.state == DROPPED and link.dial and link.dial.stage == "nonce" for link in incoming_hops
    )
    if allowed is False:
        yield _blocks(facts, node, f"blocks {python}", ["--unblockapp", python])
    elif allowed and held:
        what = (
            f"has a rule for {python}, yet connections do not reach it: it may be for an older one"
        )
        found = _blocks(facts, node, what, ["--remove", python], *add)
        yield replace(found, confidence="possible")
    elif allowed is None and held:
        what = f"has no rule for {python}, and connections do not reach it"
        yield _blocks(facts, node, what, *add)
    elif allowed is None:
        # Signed programs are let in without a rule.
        passed = {link.state for link in incoming_hops} == {OK} and _listened_as_the_job(node)
        found = _blocks(facts, node, f"has no rule for {python}", *add)
        yield replace(found, severity="info" if passed else "warning", confidence="possible")


def _is_allowed(node: NodeFacts, binary: str) -> bool | None:
    """None if there is no rule. One for an app holds for the app's own executable."""
    blocked, rules = node.captures.latest(FIREWALL_RULE), node.read(FIREWALL_APPS)
    if blocked:
        return False
    if rules is None:
        # Bundles of the first release have only that answer.
        return True if blocked is False and not node.captures.all(FIREWALL_APPS) else None
    return rules.get(binary, rules.get(binary.rpartition("/Contents/MacOS/")[0]))


def _incoming_links(facts: Facts, node: NodeFacts) -> list[Link]:
    links = [link for fabric in facts.needed_fabrics for link in facts.links(fabric)]
    return [link for link in links if link.hop.target.host == node.host]


def _listened_as_the_job(node: NodeFacts) -> bool:
    """A bundle of the first release keeps the verdict that it got."""
    if not node.captures.all(FIREWALL_APPS):
        return True
    return bool(node.greeting and node.mlx and node.greeting.python == node.mlx.python)


def _blocks(facts: Facts, node: NodeFacts, what: str, *steps: list[str]) -> Finding:
    # "Permitted" is said of any path, and would mislead.
    rule = FIREWALL_RULE if node.captures.latest(FIREWALL_RULE) else FIREWALL_APPS
    answers = [*node.captures.all(FIREWALL_STATE)[-1:], *node.captures.all(rule)[-1:]]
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
