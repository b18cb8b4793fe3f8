from msgspec.structs import astuple

from ringdoctor.analysis.catalog import CATALOG
from ringdoctor.analysis.ranking import ranked
from ringdoctor.checks.arp import ARP_FLUX
from ringdoctor.checks.port_reachability import PORT_UNREACHABLE
from ringdoctor.checks.variables import ENV_MISMATCH, FAST_SYNCH_ENABLED
from ringdoctor.facts.texts import Text
from ringdoctor.findings import LoggedFinding, RecordedExit, RecordedFinding, finding, on_host
from ringdoctor.hang.logs import read_texts
from ringdoctor.knowledge.ring import COLLECTIVE_MISMATCH, RING_EFAULT, RING_PEER_UNREACHABLE


def order(*findings):
    return [found.id for found in ranked(findings)]


def test_a_poisoned_gpu_then_a_lost_node_then_the_cause_then_its_echoes():
    ids = ["gpu-poisoned", "ssh-failed", "ring-efault", "gpu-watchdog", "ring-peer-closed"]

    assert order(*(finding(CATALOG[id], "") for id in reversed(ids))) == ids


def test_a_warning_leads_the_error_that_it_explains_unless_it_is_a_guess():
    blocked = finding(PORT_UNREACHABLE, "")

    assert order(blocked, finding(ARP_FLUX, "", "warning"))[0] == "arp-flux"
    assert order(blocked, finding(ARP_FLUX, "", "warning", "possible"))[0] == "port-unreachable"
    assert order(blocked, finding(FAST_SYNCH_ENABLED, "", "warning"))[0] == "port-unreachable"


def test_a_log_and_a_live_rank_that_tell_of_one_fault_make_one_finding():
    (said,) = read_texts([Text("job.log", "[ring] Receiving from socket 4 failed with errno 14")])
    (merged,) = ranked([said, finding(RING_EFAULT, "live", ranks=[2], victims=[0])])

    assert (merged.summary, merged.ranks, merged.victims) == ("live", (2,), (0,))
    assert [quote.source for quote in merged.evidence] == ["job.log"]


def mismatch(origin, severity="error"):
    return origin(*astuple(finding(COLLECTIVE_MISMATCH, origin.__name__, severity, ranks=[1])))


def test_a_divergence_that_traces_prove_leads_and_replaces_the_guesses():
    others = [finding(CATALOG[id], "") for id in ("ring-efault", "hang-undecided")]

    assert order(*others, mismatch(RecordedFinding)) == ["collective-mismatch", "ring-efault"]
    assert order(*others, mismatch(RecordedFinding, "warning"))[-1] == "collective-mismatch"
    # The log makes it an error, and gives the words.
    both = mismatch(RecordedFinding, "warning"), mismatch(LoggedFinding)
    assert order(*others, *both) == ["collective-mismatch", "ring-efault"]


def test_a_ranks_reason_to_end_leads_the_call_that_it_never_made():
    raised, died = (finding(CATALOG[id], "") for id in ("rank-raised", "rank-died"))

    assert order(mismatch(RecordedExit), raised)[0] == "rank-raised"
    assert order(mismatch(RecordedExit), died)[0] == "collective-mismatch"
    assert order(mismatch(RecordedFinding), raised)[0] == "collective-mismatch"


def test_distinct_faults_with_one_id_and_one_culprit_are_all_shown():
    faults = [finding(ENV_MISMATCH, name, hosts=["a"]) for name in ("one", "two", "one")]

    assert [found.summary for found in ranked(faults)] == ["one", "two"]


def test_two_reasons_for_a_failed_bind_in_one_log_are_two_findings():
    log = "[ring] Couldn't bind socket (error: 48)\n[ring] Couldn't bind socket (error: 49)\n"
    port, address = ranked(read_texts([Text("rank1.log", log, rank=1)]))

    assert "port is taken" in port.summary and "address" in address.summary


def test_a_nodes_text_stays_one_argument_of_a_command_to_paste():
    line = on_host("me@mini", "kill", "1; reboot\n$ rm x")

    assert line == """$ ssh me@mini 'kill '"'"'1; reboot $ rm x'"'"''"""


def test_hosts_stand_in_the_order_of_their_ranks():
    found = finding(RING_PEER_UNREACHABLE, "", hosts=["a", "z"], ranks=[2, 1])

    assert (found.ranks, found.hosts) == ((1, 2), ("z", "a"))
