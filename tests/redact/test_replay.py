"""Real evidence leads to the same findings after redaction, and holds none of the originals."""

import re
from pathlib import Path

import msgspec
import pytest

from ringdoctor import bundle
from ringdoctor.evidence import Evidence
from ringdoctor.inputs.reading import read_input
from tests.lab import faults
from tests.lab.cluster import Mac
from tests.lab.jobs import start_job
from tests.lab.mac import rack
from tests.redact.helpers import assert_replays, leaked

CASES = Path(__file__).parents[3] / "shared" / "cases"
UUID = re.compile(r"\w{8}(?:-\w{4}){3}-\w{12}")
# A MAC, an IPv6 address, or a private IPv4 address.
PRIVATE = re.compile(
    r"\b(?:(?!00:00:00|ff:ff:ff)(?:[0-9a-f]{2}:){5}[0-9a-f]{2}|fe80::[0-9a-f:]{9,}"
    r"|(?:10\.\d+|192\.168)\.\d+\.\d+)\b"
)


def saved(lab, lead: str, *args) -> Evidence:
    path = lab.new_path("bundle", ".json")
    result = lab.doctor(*args, "--save", path)
    assert lead in result.ids, result.stdout
    return bundle.decode(path.read_bytes(), path.name)


def assert_safe_to_share(evidence: Evidence, *names: str) -> None:
    originals = {*PRIVATE.findall(msgspec.json.encode(evidence).decode()), *names}
    assert leaked(assert_replays(evidence), originals) == []


def renamed(evidence: Evidence, names: dict[str, str]) -> Evidence:
    text = msgspec.json.encode(evidence).decode()
    return msgspec.json.decode(re.sub("|".join(names), lambda m: names[m[0]], text), type=Evidence)


def assert_lab_evidence_is_safe(lab, evidence: Evidence) -> None:
    assert_safe_to_share(evidence, *lab.hosts, "/root/.", '"root')
    common_words = ["ring", "root@python", "a", "state.local"]
    assert_replays(renamed(evidence, dict(zip(lab.hosts, common_words, strict=True))))


def test_arp_flux(lab):
    faults.second_interface(lab, 1)
    assert_lab_evidence_is_safe(lab, saved(lab, "arp-flux", "check", lab.hostfile()))


def test_a_dropped_port(lab):
    faults.drop_port(lab, 2, 32325)
    evidence = saved(lab, "port-unreachable", "check", lab.hostfile(), "--no-probe")
    assert_lab_evidence_is_safe(lab, evidence)


def test_a_stopped_rank(lab):
    faults.stop(start_job(lab), 2)
    evidence = saved(lab, "rank-stopped", "diagnose", "--hostfile", lab.hostfile())
    lab.reset()
    assert_lab_evidence_is_safe(lab, evidence)


def test_macs_that_are_cabled_in_a_loop(make_lab):
    lab = make_lab(3, macs=dict.fromkeys(range(3), Mac()))
    for node in range(3):
        rack.cable(lab, node, (node + 1) % 3)
    evidence = saved(lab, "bridge-loop", "check", lab.hostfile(), "--no-probe")
    uuids = UUID.findall(msgspec.json.encode(evidence).decode())
    assert uuids
    assert_safe_to_share(evidence, *lab.hosts, *uuids)


@pytest.mark.parametrize(
    "path",
    sorted(path for path in CASES.glob("*/*") if path.name != "expected.json"),
    ids=lambda path: path.parent.name,
)
def test_a_case_from_the_field(path):
    evidence = Evidence("explain", captures=[read_input(str(path))])
    # Where a program prints its host's name as a bare word, nothing tells that it is one.
    hosts = [] if path.parent.name == "neg-mpirun-healthy" else ["node-a", "node-b", "node-c"]
    assert_safe_to_share(evidence, "/Users/op", "op@", *hosts)
