"""Nodes that could not be reached, and nodes without MLX."""

import shlex
from collections.abc import Iterator

from ringdoctor.facts.facts import Facts
from ringdoctor.report.model import Finding
from ringdoctor.rules.common import finding, grouped, on_host, quote, ranks_on
from ringdoctor.text import last_line, listing

_LOG_IN = "$ ssh {host} true"
# For each kind of NodeError: what happened, and what to do.
_FAILURES = {
    "unknown-host-key": (
        "the host key is not known",
        f"Log in once, and accept the key if its fingerprint is right:\n{_LOG_IN}",
    ),
    "changed-host-key": (
        "the host key has changed",
        "If you know why (a reinstall, or a reused address), remove the old key and log in again:"
        "\n$ ssh-keygen -R {name}",
    ),
    "login-refused": (
        "the login was refused",
        "Install your key there, or pass --ask-pass to use a password:\n$ ssh-copy-id {host}",
    ),
    "unknown-name": ("the name does not resolve", "Check its spelling, or use its address."),
    "timeout": (
        "the connection timed out",
        f"See that it is awake and on the network, or raise --timeout:\n{_LOG_IN}",
    ),
    "unreachable": (
        "no SSH server could be reached",
        "See that it is up. On a Mac, turn on System Settings > General > Sharing > Remote Login.",
    ),
    "turned-away": (
        "the SSH server closed the connection before the login",
        "It, or a jump host, may be limiting logins: raise MaxStartups there.",
    ),
    "no-ssh": ("this machine has no ssh program", "Install OpenSSH, or pass --ssh paramiko."),
    "no-python": (
        "it has no Python 3.9 or newer",
        "Name one with --python, or install one there: `xcode-select --install` on a Mac, the "
        "python3 package on Linux.",
    ),
    "lost": (
        "it stopped answering in mid-run",
        "See whether it froze, slept or rebooted:\n$ ssh {host} uptime",
    ),
    "other": ("SSH failed", "See what ssh says:\n$ ssh -v {host} true"),
}


def unreached_nodes(facts: Facts) -> Iterator[Finding]:
    failures = {host: node.failure for host, node in facts.nodes.items() if node.failure}
    for kind, hosts in grouped({host: f.key for host, f in failures.items()}).items():
        cause, advice = _FAILURES.get(kind, _FAILURES["other"])
        yield finding(
            "ssh-failed",
            f"Cannot examine {listing(hosts)}: {cause}",
            hosts=hosts,
            ranks=ranks_on(facts, hosts) if facts.cluster and facts.cluster.origin else (),
            evidence=(quote(host, "ssh", failures[host].error) for host in hosts),
            fix=advice.format(
                host=shlex.quote(hosts[0]), name=shlex.quote(hosts[0].rpartition("@")[2])
            ),
        )


def missing_mlx(facts: Facts) -> Iterator[Finding]:
    attempts = {
        node.host: tried
        for node in facts.reached
        if not node.has_mlx and (tried := facts.captures.all("mlx", node.host))
    }
    if not attempts:
        return
    evidence = []
    for host, tried in attempts.items():
        info = facts.nodes[host].mlx
        why = info.error if info else last_line(tried[-1].error) or "it printed nothing"
        others = f" (also tried {listing(c.key for c in tried[:-1])})" if tried[1:] else ""
        evidence.append(quote(host, tried[-1].key, why + others))
    host, tried = next(iter(attempts.items()))
    yield finding(
        "mlx-missing",
        f"MLX cannot be imported on {listing(attempts)}",
        hosts=attempts,
        ranks=ranks_on(facts, attempts),
        evidence=evidence,
        fix=on_host(host, tried[-1].key, "-c", "import mlx.core"),
    )
