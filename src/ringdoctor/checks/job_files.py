"""The files that the job reads, each node's against the others'."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ringdoctor.checks import check
from ringdoctor.checks.job_start import CANNOT_START
from ringdoctor.command_lines.paths import CODE, CONFIG, DATA
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.launch import has_command, packages, sites
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.job import FILE_MISMATCH
from ringdoctor.majority import grouped, odd_ones
from ringdoctor.parse.job import NamedPath
from ringdoctor.parse.site import Fingerprint
from ringdoctor.report.model import Confidence, Finding, Severity, Skip
from ringdoctor.sources.job import NAMED_FILES, PACKAGES, SITE
from ringdoctor.text import listing

_ON_PURPOSE = (
    "Data may differ on purpose. But mlx-lm shares one data set out itself, so there each rank "
    "needs all of it."
)
_MAYBE_WRITTEN = "It does no harm if the job only writes this."
_UNREADABLE = Fingerprint(0, "unreadable")

Copies = Mapping[str, Fingerprint | None]


@dataclass(frozen=True)
class _File:
    path: str
    role: str
    # Whether the job is known to read it.
    required: bool
    # By host. None where it is missing.
    copies: Copies

    @property
    def culprits(self) -> tuple[str, ...]:
        """A node that lacks it is wrong, even if most do."""
        had = {host: copy for host, copy in self.copies.items() if copy not in (None, _UNREADABLE)}
        odd = odd_ones(had)
        return tuple(host for host in self.copies if host in odd or host not in had) if had else ()


@check("job", needs=[SITE, NAMED_FILES], uses=[PACKAGES], applies=has_command)
def file_mismatch(facts: Facts) -> Iterator[Finding | Skip]:
    # Where the command is missing, its options cannot be told from its wrapper's.
    hosts = [host for host, site in sites(facts).items() if site.module or not site.problem]
    read = {host: facts.nodes[host].read(NAMED_FILES) for host in hosts}
    named = {h: {one.path: one for one in paths} for h, paths in read.items() if paths is not None}
    files = {file.path: file for file in (*_named_files(facts, named), *_code_files(facts))}
    alike: dict[object, list[_File]] = defaultdict(list)
    for file in files.values():
        if file.culprits:
            alike[_verdict(facts, file), file.culprits].append(file)
    yield from (_mismatch(facts, same) for same in alike.values())
    yield from _missing_everywhere(facts, named)
    yield from _no_data_set(facts, named)
    if big := [f.path for f in files.values() if any(c and c.sampled for c in f.copies.values())]:
        yield Skip(
            "job", "", f"only the size, header and sampled blocks of {listing(big)} were read"
        )
    if cut := [one.path for paths in named.values() for one in paths.values() if one.partial]:
        yield Skip("job", "", f"only the first files in {listing(cut)} were compared")


def _named_files(facts: Facts, named: Mapping[str, Mapping[str, NamedPath]]) -> Iterator[_File]:
    where = sites(facts)
    for path, first in {p: one for paths in named.values() for p, one in paths.items()}.items():
        found = {host: paths.get(path) for host, paths in named.items()}
        # A node whose config is another, or is missing, may not name it at all.
        configs = {repr(where[host].configs) for host, one in found.items() if one}
        found = {h: one for h, one in found.items() if one or repr(where[h].configs) in configs}
        names = {name for one in found.values() if one for name in (*one.files, *one.unreadable)}
        for name in sorted(names):
            copies = {host: _copy(one, name) if one else None for host, one in found.items()}
            yield _File(
                os.path.join(path, name) if name else path, first.role, first.required, copies
            )


def _copy(named: NamedPath, name: str) -> Fingerprint | None:
    return _UNREADABLE if name in named.unreadable else named.files.get(name)


def _code_files(facts: Facts) -> Iterator[_File]:
    """A node whose imports fail has been named for that, and lacks all that follows them."""
    read = {
        host: facts.nodes[host].read(PACKAGES) for host, s in sites(facts).items() if not s.problem
    }
    found = {host: node for host, node in read.items() if node}
    failing = {h for h, n in found.items() if n.unparsable or (n.missing and not n.bends_imports)}
    for path in sorted({path for node in found.values() for path in node.files}):
        copies = {host: node.files.get(path) for host, node in found.items()}
        yield _File(path, CODE, True, {h: c for h, c in copies.items() if c or h not in failing})


def _mismatch(facts: Facts, files: list[_File]) -> Finding:
    first, *others = files
    severity, confidence, excuse = _verdict(facts, first)
    keys = _differing_settings(facts, first)
    detail = f", in {listing(keys)}" if keys else ""
    if keys == []:
        detail = ", though only in comments or layout"
    verb = "differ" if others[1:] else "differs"
    more = f"; {listing(file.path for file in others)} {verb} too" if others else ""
    return finding(
        FILE_MISMATCH,
        f"{first.path} {_how(first)}{detail}{more}",
        severity,
        confidence,
        hosts=first.culprits,
        ranks=facts.ranks_on(first.culprits),
        evidence=(
            quote(hosts[0], file.path, _described(copy) + _same_on(hosts[1:]))
            for file in (first, *others)
            for copy, hosts in reversed(grouped(file.copies).items())
        ),
        fix=excuse,
    )


def _verdict(facts: Facts, file: _File) -> tuple[Severity, Confidence, str]:
    """With what may excuse it."""
    if file.role == DATA:
        # mlx-lm trains without a set to validate on.
        is_vital = file.required and os.path.basename(file.path) != "valid.jsonl"
        is_lacking = not {None, _UNREADABLE}.isdisjoint(file.copies.values())
        if is_vital and is_lacking:
            return "error", "confirmed", ""
        return "warning", "confirmed", _ON_PURPOSE
    if _differing_settings(facts, file) == []:
        return "warning", "confirmed", ""
    if file.required:
        return "error", "confirmed", ""
    if file.role in (CODE, CONFIG):
        return "error", "likely", ""
    return "warning", "possible", _MAYBE_WRITTEN


def _how(file: _File) -> str:
    groups = grouped(file.copies)
    parts = [f"is missing on {listing(groups.pop(None))}"] if None in groups else []
    if _UNREADABLE in groups:
        parts.append(f"cannot be read on {listing(groups.pop(_UNREADABLE))}")
    usual, *rest = groups.values()
    if rest and len(usual) > len(rest[0]):
        odd = [host for hosts in rest for host in hosts]
        parts.append(f"differs on {listing(odd)} from the one on {listing(usual)}")
    elif rest:
        sides = listing(" + ".join(hosts) for hosts in groups.values())
        parts.append(f"differs between {sides}, with no majority")
    return " and ".join(parts)


def _differing_settings(facts: Facts, file: _File) -> list[str] | None:
    """None unless every node's copy was read as YAML."""
    where = sites(facts)
    digests = [where[host].configs.get(file.path, {}) for host in file.copies]
    if not all(digests):
        return None
    keys = sorted({key for one in digests for key in one}, key=lambda key: (not key, key))
    return [key or "other settings" for key in keys if len({one.get(key) for one in digests}) > 1]


def _described(copy: Fingerprint | None) -> str:
    if copy is None or copy == _UNREADABLE:
        return "unreadable" if copy else "missing"
    digest = "sampled sha256" if copy.sampled else "sha256"
    return f"{copy.size:,} bytes, {digest} {copy.digest[:12]}"


def _same_on(hosts: list[str]) -> str:
    return f", as on {listing(hosts)}" if hosts else ""


def _missing_everywhere(
    facts: Facts, named: Mapping[str, Mapping[str, NamedPath]]
) -> Iterator[Finding]:
    """Nodes that agree in lacking a file are no mismatch."""
    needed = {path for paths in named.values() for path, one in paths.items() if one.required}
    for path in sorted(needed):
        found = {host: paths[path] for host, paths in named.items() if path in paths}
        if not any(one.files for one in found.values()):
            where = sites(facts)
            yield finding(
                CANNOT_START,
                f"On {listing(found)}, the job would find nothing to read at {path}",
                hosts=found,
                ranks=facts.ranks_on(found),
                evidence=(quote(host, where[host].directory, f"{path}: missing") for host in found),
            )


def _no_data_set(facts: Facts, named: Mapping[str, Mapping[str, NamedPath]]) -> Iterator[Finding]:
    """mlx-lm takes a name that is no folder for a data set of the Hub's, which needs `datasets`."""
    where, installed = sites(facts), packages(facts)
    data = {h: where[h].settings.get("data") for h in named if where[h].module == "mlx_lm.lora"}
    known = (named[host].get(name or "") for host, name in data.items())
    if not all(data.values()) or any(one and (one.exists or one.required) for one in known):
        return
    if hosts := [h for h in data if h in installed and "datasets" not in installed[h].versions]:
        yield finding(
            CANNOT_START,
            f"On {listing(hosts)}, there is no folder {data[hosts[0]]}, and no `datasets` package "
            "to fetch that from the Hub",
            hosts=hosts,
            ranks=facts.ranks_on(hosts),
            evidence=(quote(h, where[h].directory, f"{data[h]}: missing") for h in hosts),
        )
