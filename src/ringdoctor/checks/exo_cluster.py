"""The views of exo's nodes, against each other's."""

import shlex
from collections.abc import Iterator, Mapping

from ringdoctor.checks import Occasion, check
from ringdoctor.errors import SshFailure
from ringdoctor.facts.exo_views import exo_views, members_of
from ringdoctor.facts.facts import Facts
from ringdoctor.findings import NothingThere, finding, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.majority import disagreement, grouped, odd_ones
from ringdoctor.parse.exo import Member, View
from ringdoctor.report.model import Finding, Skip
from ringdoctor.sources.exo import EXO_LOGIN, EXO_VIEW, NO_ADDRESS, OTHER_MACHINE
from ringdoctor.sources.network import INTERFACES
from ringdoctor.text import clip, counted, listing, plain

EXO_PEERS_NOT_FOUND = Kind(
    "exo-peers-not-found",
    "exo's nodes do not see each other",
    "The nodes form separate clusters, so no model can be placed across them.",
    "Run one version of exo, with one namespace, on one network that passes multicast. On a "
    "Mac, allow EXO (or the terminal that starts exo) in System Settings > Privacy & Security > "
    "Local Network, and turn any VPN off. Then restart exo.",
    Proof.STAND_IN,
    Stage.GROUP,
    explains=("exo-placement-failed",),
)
EXO_VERSION_SKEW = Kind(
    "exo-version-skew",
    "exo's nodes run different versions",
    "Each release of the app forms a cluster of its own by default, and nodes reject messages "
    "whose fields they do not know. Over RDMA, exo also wants one build of macOS.",
    "Bring every node to one version: Check for Updates in the app's menu, `git pull` in a "
    "checkout, or Software Update for macOS. Then restart exo.",
    Proof.STAND_IN,
    Stage.INSTALLATION,
    explains=("exo-peers-not-found",),
)

# A node that has just started is still finding the others.
_SETTLED_S = 30.0
_JUST_STARTED = "exo has only just started: look again in a minute."
_REMOTE_LOGIN = "turn on System Settings > General > Sharing > Remote Login there"
_WAYS_IN: dict[str, str] = {
    SshFailure.UNKNOWN_HOST_KEY: "its host key is not known: log in once with `ssh {address}`",
    SshFailure.CHANGED_HOST_KEY: "its host key has changed: see what `ssh {address}` says",
    SshFailure.LOGIN_REFUSED: "the login was refused: run `ssh-copy-id {address}`",
    SshFailure.UNREACHABLE: f"no SSH server answered: {_REMOTE_LOGIN}",
    SshFailure.TIMEOUT: f"no SSH server answered: {_REMOTE_LOGIN}",
    NO_ADDRESS: "exo knows no usable address of it",
    OTHER_MACHINE: "from here its address leads to another machine",
}


@check("exo", uses=[EXO_VIEW], applies=lambda facts: "exo" in facts.only)
def exo_runs(facts: Facts) -> Iterator[Skip]:
    if facts.reached and not exo_views(facts):
        yield NothingThere("exo", "", "no running exo was found")


@check("exo", on=Occasion.ON_NODES, uses=[EXO_VIEW])
def exo_split(facts: Facts) -> Iterator[Finding]:
    views = {host: view for host, view in exo_views(facts).items() if view.id}
    asked = {view.id for view in views.values()}
    seen = {
        host: frozenset(asked & {view.id, *(member.id for member in view.members)})
        for host, view in views.items()
    }
    if all(ids == asked for ids in seen.values()):
        return
    parts = [
        f"{listing(hosts)} {'sees' if len(hosts) == 1 else 'see'} nothing of "
        + listing(host for host, view in views.items() if view.id not in ids)
        for ids, hosts in grouped(seen).items()
        if ids != asked
    ]
    is_new = any(
        process.pid == view.pid and process.age_s < _SETTLED_S
        for host, view in views.items()
        for process in facts.processes.get(host, ())
    )
    yield finding(
        EXO_PEERS_NOT_FOUND,
        f"In exo, {'; '.join(parts)}",
        "warning" if is_new else "error",
        "possible" if is_new else "confirmed",
        hosts=odd_ones(seen),
        evidence=(
            quote(host, "exo's API", f"its cluster has {counted(len(view.members), 'node')}")
            for host, view in views.items()
        ),
        fix=_namespaces(views) or (_JUST_STARTED if is_new else ""),
    )


def _namespaces(views: Mapping[str, View]) -> str:
    groups = grouped({host: view.namespace for host, view in views.items() if view.namespace})
    if len(groups) < 2:
        return ""
    return (
        f"The namespace differs between {' / '.join(map(listing, groups.values()))}. In the app "
        "it is Settings > General > Cluster Namespace, and the app's version if that is empty."
    )


@check("exo", on=Occasion.ON_NODES, uses=[EXO_VIEW])
def exo_versions(facts: Facts) -> Iterator[Finding]:
    """An app and a checkout may be the same code, so each is compared with its own kind."""
    views = exo_views(facts)
    members = members_of(views)
    compared = [
        ("exo's app is", {host: view.release for host, view in views.items()}),
        ("exo's checkout is at", {host: view.commit for host, view in views.items()}),
    ]
    for view in views.values():
        over_rdma = [r for r in view.runners if r.coordinator and r.node in members]
        for instance in dict.fromkeys(runner.instance for runner in over_rdma):
            group = [members[r.node] for r in over_rdma if r.instance == instance]
            compared.append(("Under a model over RDMA, macOS is", {n: m.system for n, m in group}))
    for subject, values in compared:
        known = {
            name: value for name, value in sorted(values.items()) if value not in ("", "Unknown")
        }
        if odd := odd_ones(known):
            yield finding(
                EXO_VERSION_SKEW,
                f"{subject} {disagreement(known)}",
                "warning",
                hosts=(name for name in odd if name in facts.nodes),
                evidence=(quote(name, "exo", value) for name, value in known.items()),
            )


@check("exo", on=Occasion.ON_NODES, uses=[EXO_VIEW, EXO_LOGIN, INTERFACES])
def exo_not_examined(facts: Facts) -> Iterator[Skip]:
    views = exo_views(facts)
    for host, view in views.items():
        if view.problem:
            reason = f"exo's API was not read, so only its log counts: {clip(plain(view.problem))}"
            yield Skip("exo", host, reason)
        elif len(facts.nodes) == 1 and len(view.members) <= 1:
            reason = "exo sees no other node. If it should, name them all with --hosts to learn why"
            yield Skip("exo", host, reason)
    for node in facts.reached if views else ():
        if node.host not in views and node.processes is not None:
            yield Skip("exo", node.host, "exo is not running there, or is another user's")
    failures = {capture.key: capture.text for capture in facts.captures.all(EXO_LOGIN)}
    placed = {runner.node for view in views.values() for runner in view.runners}
    for id, (name, member) in members_of(views).items():
        if name not in facts.nodes and not _is_among(member, facts):
            matters = id in failures and (facts.settings is None or id in placed)
            yield Skip("exo", "", _why_not(name, member, failures.get(id)), vital=matters)


def _is_among(member: Member, facts: Facts) -> bool:
    """For a node whose own API did not answer."""
    return any(a in node.owners for a in member.answered for node in facts.reached)


def _why_not(name: str, member: Member, failure: str | None) -> str:
    start = f"exo's node {name} was not examined"
    if failure is None:
        return f"{start}: it is not among the hosts"
    address = shlex.quote(clip(plain(next(iter(member.answered), "ADDRESS")), 40))
    how = _WAYS_IN.get(failure, "SSH failed: see what `ssh {address}` says").format(address=address)
    return f"{start}: {how}. Or name every node with --hosts, or run ringdoctor there"
