"""Nodes that could not be reached over SSH."""

import shlex
from collections.abc import Iterator, Mapping

from ringdoctor.checks import Occasion, check
from ringdoctor.errors import SshFailure
from ringdoctor.evidence import Capture
from ringdoctor.facts.exo_views import exo_views
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.setup import SSH_FAILED
from ringdoctor.majority import grouped
from ringdoctor.report.model import Finding
from ringdoctor.sources.network import INTERFACES
from ringdoctor.sources.system import MEMORY, MODEL, OS_VERSION, OWN_LOGIN
from ringdoctor.text import listing

_LOG_IN = "$ ssh {host} true"
# For each kind of NodeError: what happened, and what to do.
_FAILURES: dict[str, tuple[str, str]] = {
    SshFailure.UNKNOWN_HOST_KEY: (
        "the host key is not known",
        f"Log in once, and accept the key if its fingerprint is right:\n{_LOG_IN}",
    ),
    SshFailure.CHANGED_HOST_KEY: (
        "the host key has changed",
        "If you know why (a reinstall, or a reused address), remove the old key and log in again:"
        "\n$ ssh-keygen -R {name}",
    ),
    SshFailure.LOGIN_REFUSED: (
        "the login was refused",
        "Install your key there, or pass --ask-pass to use a password:\n$ ssh-copy-id {host}",
    ),
    SshFailure.LOCKED: (
        "FileVault has kept it locked since it restarted",
        "No key works until it is unlocked. Log in once with your password, at its screen or as "
        "below; it then hangs up and finishes starting:"
        "\n$ ssh -o PubkeyAuthentication=no {host}",
    ),
    SshFailure.LOGIN_SCRIPT: (
        "the login works, but the shell's start-up files do not finish",
        "Something in .zshenv, .bashrc or the like is slow, or waits for input. Keep it for "
        "interactive shells, or raise --timeout. This should return at once:"
        "\n$ ssh -tt {host} true",
    ),
    SshFailure.JUMP_HOST: (
        "the login to the jump host failed",
        "Make the login to the host in its ProxyJump or ProxyCommand work first. See what ssh "
        "says:\n$ ssh -v {host} true",
    ),
    SshFailure.NO_ROUTE: (
        "there is no route to it",
        "See that it is awake and on the network. If it is, and this machine has macOS 15 or "
        "newer, Local Network privacy is stopping ssh, as it will for mlx.launch: allow your "
        "terminal or editor in System Settings > Privacy & Security > Local Network, or use "
        "Apple's Terminal, outside tmux.",
    ),
    SshFailure.UNKNOWN_NAME: (
        "the name does not resolve",
        "Check its spelling, or use its address.",
    ),
    SshFailure.TIMEOUT: (
        "the connection timed out",
        f"See that it is awake and on the network, or raise --timeout:\n{_LOG_IN}",
    ),
    SshFailure.UNREACHABLE: (
        "no SSH server could be reached",
        "See that it is up. On a Mac, turn on System Settings > General > Sharing > Remote Login.",
    ),
    SshFailure.TURNED_AWAY: (
        "the SSH server closed the connection before the login",
        "It, or a jump host, may be limiting logins: raise MaxStartups there.",
    ),
    SshFailure.NO_SSH: (
        "this machine has no ssh program",
        "Install OpenSSH, or pass --ssh paramiko.",
    ),
    SshFailure.NO_PYTHON: (
        "it has no Python 3.9 or newer",
        "Name one with --python, or install one there: `xcode-select --install` on a Mac, the "
        "python3 package on Linux.",
    ),
    SshFailure.LOST: (
        "it stopped answering during the run",
        "See whether it froze, slept or rebooted:\n$ ssh {host} uptime",
    ),
    SshFailure.OTHER: ("SSH failed", "See what ssh says:\n$ ssh -v {host} true"),
}


@check(on=Occasion.ON_NODES, uses=[OS_VERSION, MODEL, MEMORY, INTERFACES])
def unreached_nodes(facts: Facts) -> Iterator[Finding]:
    """Its sources are for the table of nodes."""
    failures = {host: node.failure for host, node in facts.nodes.items() if node.failure}
    yield from _failed_logins(facts, failures, "Cannot examine {}")


@check()
def own_logins(facts: Facts) -> Iterator[Finding]:
    if exo_views(facts):
        return  # exo starts its ranks itself.
    yield from _failed_logins(
        facts,
        {capture.host: capture for capture in facts.captures.all(OWN_LOGIN)},
        "mlx.launch cannot log in to this machine as {}",
        "mlx.launch uses SSH for every name but 127.0.0.1. If you always launch from here, you "
        'can instead give this machine as "ssh": "127.0.0.1" in the hostfile, and keep its "ips".',
    )


def as_launched(facts: Facts) -> list[NodeFacts]:
    """The nodes whose environment is the one that a rank would get."""
    return [node for node in facts.reached if not node.captures.all(OWN_LOGIN)]


def why_no_rank(facts: Facts) -> str:
    """That none is running can be said only of the nodes whose processes were listed."""
    unseen = {
        host: _explained(node.failure.key)[0] if node.failure else "they could not be listed"
        for host, node in facts.nodes.items()
        if host not in facts.processes
    }
    if not unseen:
        return "no MLX rank is running that this login can read"
    parts = [
        f"the processes of {listing(hosts)} could not be seen ({why})"
        for why, hosts in grouped(unseen).items()
    ]
    if facts.processes:
        parts.append(f"no MLX rank is running on {listing(facts.processes)}")
    return "; ".join(parts)


def _explained(kind: str) -> tuple[str, str]:
    return _FAILURES.get(kind, _FAILURES[SshFailure.OTHER])


def _failed_logins(
    facts: Facts, failures: Mapping[str, Capture], headline: str, more_advice: str = ""
) -> Iterator[Finding]:
    for kind, hosts in grouped({host: f.key for host, f in failures.items()}).items():
        cause, advice = _explained(kind)
        yield finding(
            SSH_FAILED,
            f"{headline.format(listing(hosts))}: {cause}",
            hosts=hosts,
            ranks=facts.ranks_on(hosts) if facts.cluster and facts.cluster.origin else (),
            evidence=(quote(host, "ssh", failures[host].error) for host in hosts),
            fix=f"{advice}\n{more_advice}".format(
                host=shlex.quote(hosts[0]), name=shlex.quote(hosts[0].rpartition("@")[2])
            ),
        )
