"""Whether the job's command would start on each node."""

import os
from collections.abc import Iterator, Mapping

from ringdoctor.checks import check
from ringdoctor.cluster.launch import Launch, Refusal
from ringdoctor.cluster.model import LOOPBACK
from ringdoctor.command_lines.arguments import quoted
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.launch import has_command, launch_of, packages, sites
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.majority import grouped
from ringdoctor.parse.site import Site
from ringdoctor.report.model import Finding, Quote, Severity, Skip
from ringdoctor.sources.job import PACKAGES, SITE
from ringdoctor.text import listing

CANNOT_START = Kind(
    "cannot-start",
    "The job's command cannot start",
    "Its program, interpreter, script or directory is not on a node, or a module that it imports "
    "is not. That rank ends at once, and the others wait for it.",
    "mlx.launch runs one command line on every node, in a login without your shell's environment, "
    "so each path has to work on all of them.",
    Proof.FAULT,
    Stage.INSTALLATION,
    explains=("mlx-missing", "file-mismatch", "rank-startup-failed"),
)

# For each problem that node/resolve.py names: what is wrong, and what to do.
_PROBLEMS = {
    "not-found": ("there is no {name}", "Put it there, or link to where that node has it."),
    "not-on-path": (
        "{name} is not on the PATH that a rank gets",
        "Give its full path, which `which {name}` prints in the environment that has it. If none "
        "has, install it first.",
    ),
    "only-here": (
        "{name} is not on the PATH, and this mlx.launch puts no interpreter before a script",
        "Name the interpreter: `mlx.launch ... -- {python} {name}`.",
    ),
    "not-executable": (
        "{name} may not be executed",
        "Name its interpreter before it, or make it executable with `chmod +x`.",
    ),
    "no-first-line": (
        "{name} has no #! line, so the shell would take it for a shell script",
        "Name the interpreter: `mlx.launch ... -- {python} {name}`.",
    ),
    "no-interpreter": (
        "the command's #! line names {name}, which cannot be run",
        "A virtual environment breaks when it is moved or copied: make it afresh on that node.",
    ),
    "windows-lines": (
        "the command's #! line ends in a carriage return, so {name} is not found",
        "Save the script with Unix line endings.",
    ),
    "binary-script": (
        "Python would be given the program {name} as its script",
        "mlx.launch puts an interpreter before the command if it has --python, and up to 0.31.2 "
        "before any file. So give the interpreter only as --python, followed by the script.",
    ),
    "no-script": ("there is no {name} to read", "Copy it there. mlx.launch copies nothing."),
}
_REFUSALS: dict[str, tuple[str, str]] = {
    Refusal.NO_COMMAND: (
        "this release looks for the command on this machine, and it is not here",
        "Give the command's full path, or pass --no-verify-script.",
    ),
    Refusal.NO_ADDRESSES: (
        "it needs addresses in --hosts, and takes names only from a hostfile",
        "Write one with `ringdoctor check --hosts HOSTS --write-hostfile hosts.json`.",
    ),
    Refusal.NO_DEVICES: (
        "JACCL needs a hostfile that lists the RDMA devices",
        "Write one with `mlx.distributed_config`.",
    ),
    Refusal.OTHER_FORMAT: (
        "it reads only a hostfile of its own shape, in plain JSON",
        "Write one with `ringdoctor check --hosts HOSTS --write-hostfile new-hosts.json`.",
    ),
}
# The script that mlx.launch sends uses `[[` and an array, and the login's shell runs it.
_UNFIT_SHELLS = ("fish", "csh", "tcsh", "dash", "ash", "nu")


def _cannot_start(
    facts: Facts, why: str, evidence: list[Quote], fix: str, severity: Severity = "error"
) -> Finding:
    hosts = [one.host for one in evidence]
    summary = f"On {listing(hosts)}, {why}"
    ranks = facts.ranks_on(hosts)
    return finding(
        CANNOT_START, summary, severity, hosts=hosts, ranks=ranks, evidence=evidence, fix=fix
    )


@check("job", needs=[SITE], applies=has_command)
def command_starts(facts: Facts) -> Iterator[Finding | Skip]:
    launch, found = launch_of(facts), sites(facts)
    assert launch
    if not launch.release and not launch.launcher_python:
        reason = (
            "this machine's mlx.launch was not found, so the command is read as the newest does"
        )
        yield Skip("job", "", reason)
    if launch.refusal:
        why, fix = _REFUSALS.get(launch.refusal, (launch.refusal, ""))
        evidence = [quote("", f"mlx.launch {launch.release}".strip(), quoted(launch.command))]
        summary = f"mlx.launch would start no rank: {why}"
        yield finding(CANNOT_START, summary, evidence=evidence, fix=fix)
    if launch.refusal != Refusal.NO_COMMAND:
        yield from _failures(facts, launch, found)
    yield from _directories(facts, launch, found)
    yield from _shells(facts)
    for host, site in found.items():
        if not (site.python or site.problem):
            reason = f"which Python {site.program} starts cannot be told: name it with --python"
            yield Skip("job", host, reason, vital=True)
        own = site.settings.get("model", "")
        if launch.model and launch.model != own:
            yield Skip("job", host, f"the job names the model {own}, so --model was passed over")
    if launch.ignores_python and not any(site.problem for site in found.values()):
        pythons = listing(site.python for site in found.values() if site.python)
        reason = f"this mlx.launch ignores its --python here, so {pythons or 'none'} was examined"
        yield Skip("job", "", reason)


def _failures(facts: Facts, launch: Launch, found: Mapping[str, Site]) -> Iterator[Finding]:
    failed = {host: (site.problem, site.subject) for host, site in found.items() if site.problem}
    python = launch.launcher_python or "/path/to/venv/bin/python"
    for (problem, name), hosts in grouped(failed).items():
        why, fix = (
            text.format(name=name, python=python)
            for text in _PROBLEMS.get(problem, ("{name} cannot be run", ""))
        )
        if problem == "not-on-path" and name.startswith("-"):
            why = f"{name} would be taken for the command, since it is no flag of this mlx.launch"
            fix = "Drop it, or name the interpreter before it."
        elif problem == "not-on-path" and name in ("python", "python3"):
            fix = f"Give its full path, such as {python}."
        if launch.ignores_python:
            fix += " This mlx.launch does nothing with --python here."
        evidence = [quote(host, found[host].directory, why) for host in hosts]
        yield _cannot_start(facts, why, evidence, fix)


def _directories(facts: Facts, launch: Launch, found: Mapping[str, Site]) -> Iterator[Finding]:
    """mlx.launch goes on without it, and mpirun gives up."""
    lacking = {host: site for host, site in found.items() if site.lacks_directory}
    if lacking and launch.directory_named:
        stops = facts.backend.uses_mpirun
        then = "mpirun would give up" if stops else "the rank would stay where its login begins"
        yield _cannot_start(
            facts,
            f"there is no directory {launch.directory}, so {then}",
            [quote(h, "--cwd", f"a login begins in {s.directory}") for h, s in lacking.items()],
            on_host(next(iter(lacking)), "mkdir", "-p", launch.directory),
            "error" if stops else "warning",
        )


def _shells(facts: Facts) -> Iterator[Finding]:
    shells = {
        node.host: node.job_env.get("SHELL", "")
        for node in facts.reached
        if node.host != LOOPBACK and not facts.backend.uses_mpirun
    }
    for shell, hosts in grouped(shells).items():
        if os.path.basename(shell) in _UNFIT_SHELLS:
            yield _cannot_start(
                facts,
                f"the login's shell is {shell}, which cannot run the script that mlx.launch sends",
                [quote(host, "SHELL", shell) for host in hosts],
                "Make bash or zsh that user's login shell, with `chsh`.",
            )


@check("job", uses=[PACKAGES], applies=has_command)
def imports_are_there(facts: Facts) -> Iterator[Finding]:
    """MLX has `mlx-missing`, and a package that other nodes have is `package-skew`."""
    found, where = packages(facts), sites(facts)
    owners = {name: owner for node in found.values() for name, owner in node.imports.items()}
    missing = {
        host: tuple(
            name
            for name in node.missing
            if name != "mlx" and (name not in owners or owners[name] in node.versions)
        )
        for host, node in found.items()
        if not node.bends_imports
    }
    for names, hosts in grouped(missing).items():
        if names:
            said = f"No module named {names[0]!r}"
            evidence = [quote(host, where[host].python, said) for host in hosts]
            fix = "Install it for that interpreter, or copy it there if it is your own."
            why = f"the job needs {listing(names)}, which its interpreter cannot find"
            yield _cannot_start(facts, why, evidence, fix)
    for places, hosts in grouped({host: node.unparsable for host, node in found.items()}).items():
        if places:
            versions = {host: found[host].versions.get("python", "") for host in hosts}
            evidence = [quote(h, where[h].python, f"Python {v}") for h, v in versions.items()]
            why = f"the interpreter finds a syntax error at {listing(places)}"
            yield _cannot_start(facts, why, evidence, "Mend it, or use the Python that it is for.")
