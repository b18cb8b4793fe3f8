"""The packages in the job's environment, each node's against the others'."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from ringdoctor.checks import check
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.launch import has_launch, launch_of, packages, sites
from ringdoctor.findings import finding, install_command, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.majority import disagreement, grouped, odd_ones
from ringdoctor.parse.job import Packages
from ringdoctor.parse.system import version_tuple
from ringdoctor.report.model import Finding, Skip
from ringdoctor.sources.job import PACKAGES, SITE
from ringdoctor.text import listing

PACKAGE_SKEW = Kind(
    "package-skew",
    "The job's packages differ between nodes",
    "Ranks that run other code issue other collectives, or fail alone. It is an error for MLX, "
    "mlx-lm, the job's own package and what turns its text into tokens, and for an import that "
    "is absent or a whole series apart. Any other difference is only noted.",
    "Build every node's environment from one lock file.",
    Proof.FAULT,
    Stage.INSTALLATION,
    explains=("rank-startup-failed",),
)

ABSENT = "absent"
# Each rank tokenises for itself, so a difference here gives the ranks other shapes.
_TOKENISERS = ("transformers", "tokenizers")
# These only draw or log, whatever their release.
_COSMETIC = ("tqdm", "rich", "wandb", "swanlab", "tensorboard", "matplotlib", "loguru", "psutil")
# Installers, and MLX's wheels for each backend, which `version-skew` sets against `mlx`.
_IGNORED = re.compile(r"pip|setuptools|wheel|uv|mlx-(?:metal|cpu|cuda.*)")
_MOST_COMMANDS = 4

Versions = Mapping[str, str]


@check("job", needs=[SITE], uses=[PACKAGES], applies=has_launch)
def package_skew(facts: Facts) -> Iterator[Finding | Skip]:
    found, launch = packages(facts), launch_of(facts)
    assert launch
    for host, site in sites(facts).items():
        if site.python and host not in found:
            yield Skip("job", host, f"the packages of {site.python} were not read", vital=True)
    owners = {name: owner for node in found.values() for name, owner in node.imports.items()}
    imported = set(owners.values())
    lacked = {owners.get(name) for node in found.values() for name in node.missing}
    # A model alone is taken to be for mlx-lm.
    if not launch.command:
        imported.add("mlx-lm")
    own = {node.own for node in found.values()}
    grave: dict[tuple[str, ...], dict[str, Versions]] = defaultdict(dict)
    rest: dict[str, Versions] = {}
    for name in sorted({name for node in found.values() for name in node.versions}):
        versions = _versions(name, found)
        if _IGNORED.fullmatch(name) or not odd_ones(versions):
            continue
        if name in lacked or _must_agree(name, versions, imported, own):
            grave[tuple(odd_ones(versions))][name] = versions
        elif odd_ones(present := {h: v for h, v in versions.items() if v != ABSENT}):
            rest[name] = present
    for hosts, skews in grave.items():
        yield _skew(facts, hosts, dict(sorted(skews.items(), key=lambda s: "mlx" not in s[0])))
    yield from _other_code(facts, found)
    if rest:
        names = sorted(rest, key=lambda name: name not in imported)
        yield finding(
            PACKAGE_SKEW,
            f"Releases of {listing(names)} differ between nodes, which is unlikely to matter",
            "info",
            evidence=(quote("", name, disagreement(rest[name])) for name in names),
        )


def _versions(name: str, found: Mapping[str, Packages]) -> Versions:
    versions = {host: node.versions.get(name, ABSENT) for host, node in found.items()}
    if name != "mlx":
        return versions
    # Builds for different backends carry different suffixes, and a lack of it is `mlx-missing`.
    present = {host: version for host, version in versions.items() if version != ABSENT}
    return {host: ".".join(map(str, version_tuple(v)[:3])) for host, v in present.items()}


def _must_agree(name: str, versions: Versions, imported: set[str], own: set[str]) -> bool:
    uses_mlx = {one for one in imported if one.startswith("mlx-")}
    if name in ("mlx", *own, *uses_mlx):
        return True
    if name in _TOKENISERS:
        return bool(uses_mlx or imported.intersection(_TOKENISERS))
    # mlx-lm's other imports do not shape what its ranks exchange.
    is_known = name in _COSMETIC or "mlx-lm" in own
    series = {_series(version) for version in versions.values() if version != ABSENT}
    return name in imported and not is_known and len(series) > 1


def _series(version: str) -> tuple[int, ...]:
    """What a release may break lies in its first number, or before 1.0 in its second."""
    numbers = version_tuple(version)
    # A year promises nothing.
    return () if numbers >= (1990,) else numbers[: 1 if numbers >= (1,) else 2]


def _skew(facts: Facts, hosts: tuple[str, ...], skews: Mapping[str, Versions]) -> Finding:
    name, *others = skews
    more = f"; {listing(others)} {'differ' if others[1:] else 'differs'} too" if others else ""
    # Only a node that lacks it can be wrong, whatever the majority has.
    lacking = [host for host, version in skews[name].items() if version == ABSENT]
    hosts = tuple(lacking) if lacking and not others else hosts
    changes: dict[str, list[str]] = defaultdict(list)
    # `version-skew` knows which MLX to choose.
    for one in (one for one in skews if one != "mlx"):
        groups = {v: on for v, on in grouped(skews[one]).items() if v != ABSENT}
        wanted = max(groups, key=lambda version: (len(groups[version]), version_tuple(version)))
        for host in (host for host, version in skews[one].items() if version != wanted):
            changes[host].append(f"{one}=={wanted}")
    commands = [install_command(h, facts.nodes[h].mlx, *pins) for h, pins in changes.items()]
    return finding(
        PACKAGE_SKEW,
        f"{name} is {disagreement(skews[name])}{more}",
        hosts=hosts,
        ranks=facts.ranks_on(hosts),
        evidence=(quote("", one, disagreement(versions)) for one, versions in skews.items()),
        fix="\n".join(commands[:_MOST_COMMANDS]),
    )


def _other_code(facts: Facts, found: Mapping[str, Packages]) -> Iterator[Finding]:
    for name in sorted({name for node in found.values() for name in node.digests}):
        having = {host: node for host, node in found.items() if name in node.digests}
        versions = {node.versions.get(name, ABSENT) for node in having.values()}
        digests = {host: node.digests[name] for host, node in having.items()}
        if len(versions) == 1 and (odd := odd_ones(digests)):
            sides = " than on ".join(map(listing, reversed(grouped(digests).values())))
            yield finding(
                PACKAGE_SKEW,
                f"{name} is {versions.pop()} everywhere, but has other code on {sides}",
                confidence="likely",
                hosts=odd,
                ranks=facts.ranks_on(odd),
                evidence=(quote(h, name, f"its .py files: {d[:12]}") for h, d in digests.items()),
                fix="It was edited, or built from another commit. Install one build everywhere.",
            )
