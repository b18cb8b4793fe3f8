"""The findings that came and went. One that the other run did not look for is no change."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ringdoctor.analysis.catalog import CATALOG
from ringdoctor.analysis.comparison.pairing import Difference, Pair, Weight
from ringdoctor.analysis.runner import wanted_checks
from ringdoctor.checks import Check
from ringdoctor.evidence import JOB_STARTED
from ringdoctor.facts.facts import Facts
from ringdoctor.isolation import INTERNAL, INTERRUPTED, isolated
from ringdoctor.knowledge.kind import Stage
from ringdoctor.report.model import Change, Finding, Report, Skip
from ringdoctor.sources.gpu import GPU_TEST
from ringdoctor.sources.network import DIAL, FLOW
from ringdoctor.sources.probes import PROBE_RUN
from ringdoctor.sources.source import Source

_WEIGHTS = {"error": Weight.NEW_ERROR, "warning": Weight.NEW_WARNING, "info": Weight.NEW_INFO}
_NONE = "none"
# The steps that do more than look, which a flag or a live job rules out.
_MAY_BE_LEFT_OUT = (DIAL, FLOW, PROBE_RUN, GPU_TEST)

# Each finding's severity, by its id and each of its culprits.
_Severities = dict[tuple[str, str], str]


def new_findings(pair: Pair, old: Report, new: Report) -> list[Finding]:
    """Those that the older run lacks, or has on other nodes, or has as something milder."""
    before = _severities(old.findings, pair.renamed)

    def is_new(found: Finding, host: str) -> bool:
        return _is_worse(_severity_of(found.id, host, before), found.severity)

    return [f for f in new.findings if any(is_new(f, host) for host in f.hosts or [""])]


def finding_changes(pair: Pair, old: Report, new: Report) -> Iterator[Difference | Skip]:
    before, after = _severities(old.findings, pair.renamed), _severities(new.findings, str)
    older_name = {now: was for was, now in pair.names.items()}
    for id, host in {**after, **before}:
        was, now = _severity_of(id, host, before), _severity_of(id, host, after)
        if was == now:
            continue
        if _is_worse(was, now):
            if _looked_for(id, older_name.get(host, host), pair.old, old, pair.new):
                yield Difference(_WEIGHTS[now], Change(host, f"finding {id}", was, now))
            else:
                yield Skip(id, host, "the newer run found it, but the older did not look for it")
        elif _looked_for(id, host, pair.new, new, pair.old):
            yield Difference(Weight.BETTER, Change(host, f"finding {id}", was, now))
        else:
            yield Skip(id, host, "the older run found it, but the newer did not look for it")


def _is_worse(was: str, now: str) -> bool:
    return now != _NONE and (was == _NONE or _WEIGHTS[now] < _WEIGHTS[was])


def _severities(findings: Sequence[Finding], rename: Callable[[str], str]) -> _Severities:
    found: _Severities = {}
    for one in findings:
        for key in ((one.id, rename(host)) for host in one.hosts or [""]):
            found[key] = min(found.get(key, "info"), one.severity, key=_WEIGHTS.__getitem__)
    return found


def _severity_of(id: str, host: str, among: _Severities) -> str:
    """One run may know the culprit of a fault that the other could only see."""
    same = (
        s for (other, on), s in among.items() if other == id and (on == host or not (on and host))
    )
    return min(same, key=_WEIGHTS.__getitem__, default=_NONE)


def _looked_for(id: str, host: str, facts: Facts, report: Report, finder: Facts) -> bool:
    """Whether the run of `facts` would have found what that of `finder` did."""
    if host and facts.nodes and host not in facts.nodes:
        return False
    if CATALOG[id].stage is Stage.LOGIN and facts.nodes:
        return True
    if host in facts.nodes and not facts.nodes[host].reached:
        return False
    left_out = {skip.check for skip in report.skipped if skip.vital and skip.host in ("", host)}
    return not left_out & {INTERRUPTED, INTERNAL, JOB_STARTED} and any(
        check in wanted_checks(facts)
        and left_out.isdisjoint(check.groups[:1])
        and not any(_lacks(facts, finder, source) for source in _inputs(check, host))
        for check in wanted_checks(finder)
        if _finds(check, finder, id)
    )


def _inputs(check: Check, host: str) -> list[Source[object]]:
    """Those that a run may go without. What blames no node may rest on the whole ring's probe."""
    optional = [source for source in check.uses if source in _MAY_BE_LEFT_OUT]
    probe = [PROBE_RUN] if "probes" in check.groups and not host else []
    return [*check.needs, *optional, *probe]


def _lacks(facts: Facts, finder: Facts, source: Source[object]) -> bool:
    def has(run: Facts) -> bool:
        places = [run.captures.run, *(node.captures for node in run.nodes.values())]
        return any(place.all(source) for place in places)

    return has(finder) and not has(facts)


def _finds(check: Check, facts: Facts, id: str) -> bool:
    outcomes = isolated(check.rule.__name__, partial(check.rule, facts))
    return any(isinstance(found, Finding) and found.id == id for found in outcomes)
