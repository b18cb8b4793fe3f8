"""Canaries that the lab's stand-in device cannot give, as synthetic evidence."""

import json

import pytest

from ringdoctor.analysis import analyse
from ringdoctor.evidence import Capture
from tests.synthetic import Scene, evidence_of


def stages(*names, right=True):
    return "".join(json.dumps({"stage": n, "seconds": 0.1, "right": right}) + "\n" for n in names)


@pytest.mark.parametrize(
    ("canary", "clients", "ids"),
    [
        ({"text": stages("cpu", "gpu", "gpu-again")}, "", []),
        ({"text": stages("cpu", "gpu", "gpu-again", right=False)}, "", ["gpu-failed"]),
        ({"text": stages("cpu"), "status": 1, "error": "no kernel image"}, "", ["gpu-failed"]),
        ({"text": stages("cpu"), "status": None}, "700", ["gpu-held"]),
        ({"text": stages("cpu"), "status": None}, "", ["gpu-poisoned"]),
        (
            {"text": stages("cpu"), "status": None, "error": "the canary could not be killed"},
            "",
            ["gpu-poisoned", "unkillable-process"],
        ),
        ({"text": "", "status": None}, "", []),
    ],
)
def test_the_gpu_is_blamed_only_once_the_control_has_passed(canary, clients, ids):
    evidence = evidence_of(Scene(size=2, moving=True))
    evidence.captures += [
        Capture("n1", "canary-clients", text=clients),
        Capture("n1", "canary", **canary),
    ]

    assert [(f.id, f.hosts) for f in analyse(evidence).findings] == [(id, ("n1",)) for id in ids]
