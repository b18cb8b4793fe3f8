"""`explain`: evidence from files alone."""

from collections.abc import Sequence

from ringdoctor.cluster.hostfile import check_hosts
from ringdoctor.collect.inputs import read_input
from ringdoctor.errors import InputError
from ringdoctor.evidence import Capture, Evidence


def explain(names: Sequence[str], blank: Evidence) -> Evidence:
    """Other files that are given with a bundle are added to it."""
    inputs = {name: read_input(name) for name in dict.fromkeys(names)}
    bundles = {name: found for name, found in inputs.items() if isinstance(found, Evidence)}
    if len(bundles) > 1:
        raise InputError(f"{' and '.join(bundles)} are separate runs: explain them one at a time")
    evidence = next(iter(bundles.values()), blank)
    for name in bundles:
        if evidence.cluster:
            check_hosts(evidence.cluster, name)
    evidence.captures += [found for found in inputs.values() if isinstance(found, Capture)]
    return evidence
