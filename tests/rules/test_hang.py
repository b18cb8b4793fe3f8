"""When a stall becomes an error, on synthetic evidence whose clock the test sets."""

import pytest
from msgspec.structs import replace

from ringdoctor.analysis import analyse
from ringdoctor.evidence import Capture
from ringdoctor.facts.facts import Facts
from ringdoctor.hang import policy
from tests.synthetic import PID, Scene, address, evidence_of


def outcome(**scene):
    report = analyse(evidence_of(Scene(**scene)))
    return report.status, [(f.id, f.severity, f.ranks) for f in report.findings]


@pytest.mark.parametrize(
    ("scene", "severity"),
    [
        ({"asleep": {2}, "quiet_s": 5}, "warning"),
        ({"asleep": {2}, "quiet_s": 31}, "error"),
        ({"computing": {2}, "quiet_s": 290}, "warning"),
        ({"computing": {2}, "starved": {2}, "quiet_s": 290}, "warning"),
        ({"computing": {2}, "quiet_s": 301}, "error"),
        ({"asleep": {2}, "quiet_s": 5, "stall_seconds": 4}, "error"),
    ],
)
def test_a_computing_suspect_is_given_ten_times_as_long(scene, severity):
    assert outcome(**scene) == ("problems", [("straggler", severity, (2,))])


def test_a_closed_cycle_is_an_error_at_once_and_blames_nobody_without_evidence():
    assert outcome(quiet_s=3) == ("problems", [("collective-mismatch", "error", ())])


def test_a_thread_that_copies_a_file_is_no_socket_worker():
    assert outcome(copying={0}, quiet_s=40) == ("problems", [("straggler", "warning", (0,))])


@pytest.mark.parametrize(("quiet_s", "severity"), [(27, "warning"), (31, "error")])
def test_a_cycle_that_rests_on_busy_threads_alone_waits_for_the_limit(quiet_s, severity):
    (found,) = analyse(evidence_of(Scene(syscalls=False, quiet_s=quiet_s))).findings
    assert (found.id, found.severity, found.confidence) == (
        "collective-mismatch",
        severity,
        "possible",
    )


@pytest.mark.parametrize(
    "scene",
    [{"moving": True, "computing": {1}}, {"asleep": {0, 1, 2, 3}}, {"asleep": {2}, "quiet_s": 0.5}],
    ids=["bytes move", "nobody waits", "too short to be a stall"],
)
def test_near_misses_stay_quiet(scene):
    assert outcome(**scene) == ("healthy", [])


def test_a_reused_pid_is_a_rank_that_is_gone():
    assert outcome(reused={1}) == ("problems", [("rank-died", "error", (1,))])


def test_without_socket_counters_nothing_is_called_healthy():
    report = analyse(evidence_of(Scene(without_ss=True)))

    assert (report.status, report.findings) == ("incomplete", [])
    assert any("install iproute2" in skip.reason for skip in report.skipped)


def test_the_culprit_among_a_thousand_ranks_is_found_and_the_rest_are_victims():
    (finding,) = analyse(evidence_of(Scene(size=1024, asleep={700}))).findings

    assert (finding.hosts, finding.ranks, len(finding.victims)) == (("n700",), (700,), 1023)


def test_an_idle_job_that_has_just_got_work_has_not_stalled_for_as_long_as_it_idled():
    _, findings = outcome(computing={2}, quiet_s=900, unread_bytes=0)

    assert findings == [("straggler", "warning", (2,))]


def test_a_fatal_line_of_an_earlier_run_is_no_error_in_an_idle_job():
    evidence = evidence_of(Scene(asleep={0, 1, 2, 3}))
    old = "[ring] Receiving from socket 4 failed with errno 14"
    evidence.captures.append(Capture("n1", "stderr", str(PID), files={"/job.log": old}))

    assert [(f.id, f.severity) for f in analyse(evidence).findings] == [("ring-efault", "warning")]


def test_an_unrelated_mlx_process_is_no_rank():
    evidence = evidence_of(Scene())
    listing = next(capture for capture in evidence.captures if capture.source == "proc")
    for name in ("stat", "cmdline", "maps"):
        younger = listing.files[f"/proc/{PID}/{name}"].replace(" 5000", " 80000")
        listing.files[f"/proc/900/{name}"] = younger

    assert [process.pid for process in analyse(evidence).processes] == [PID] * 4


@pytest.mark.parametrize(("gone", "severity"), [({1}, "error"), ({1, 2, 3}, "warning")])
def test_ranks_that_leave_while_nobody_waits_may_be_finishing(gone, severity):
    _, findings = outcome(asleep={0, 1, 2, 3}, reused=gone, interval_s=3)

    assert [found[:2] for found in findings] == [("rank-died", severity)]


def test_a_peer_behind_nat_has_not_lost_its_connection():
    evidence = evidence_of(Scene(asleep={2}))
    for position, capture in enumerate(evidence.captures):
        if (capture.host, capture.source) == ("n0", "ss"):
            text = capture.text.replace(f"{address(0)}:50000", "172.20.0.2:41000")
            evidence.captures[position] = replace(capture, text=text)

    assert [found.id for found in analyse(evidence).findings] == ["straggler"]


def test_a_rank_that_was_gone_before_the_others_ended_under_our_eyes_is_the_culprit():
    evidence = evidence_of(Scene(size=3, reused={0, 1}))
    (listing,) = (c for c in evidence.captures if (c.host, c.source) == ("n2", "proc"))
    del listing.files[f"/proc/{PID}/stat"]
    echo = {"/job.log": "[ring] Socket 3 was closed by the peer"}
    evidence.captures += [Capture(host, "stderr", str(PID), files=echo) for host in ("n0", "n1")]

    assert [(f.id, f.ranks) for f in analyse(evidence).findings][:1] == [("rank-died", (2,))]


def sampled(leaf="__semwait_signal", workers=2):
    """A rank outside MLX, as `sample` shows it. `leaf` is its main thread's."""
    idle = [*["SocketThread::worker()"] * workers, "ThreadPool::worker()"]
    paths = [("start", leaf), *((name, "__psynch_cvwait") for name in idle)]
    graph = "".join(
        f"    9 Thread_{n}\n    + 9 {outer}  (in a.dylib)\n    +   9 {inner}  (in b.dylib)\n"
        for n, (outer, inner) in enumerate(paths, 1)
    )
    return f"Call graph:\n{graph}\nTotal number in stack:\n"


@pytest.mark.parametrize(
    ("leaf", "status"),
    [("__semwait_signal", "healthy"), ("_PyEval_EvalFrameDefault", "incomplete")],
)
def test_a_thread_that_waits_for_a_core_is_idle_if_sample_found_it_asleep(leaf, status):
    evidence = evidence_of(Scene(asleep={0, 1, 2, 3}, starved={1}))
    evidence.captures.append(Capture("n1", "stacks", str(PID), text=sampled(leaf)))

    assert analyse(evidence).status == status


@pytest.mark.parametrize(
    ("stacks", "kind"),
    [
        (sampled(), "swallowed-exception"),
        (sampled("__function::__func").replace("start", "StreamThread::thread_fn()"), "straggler"),
        ("", "straggler"),
    ],
    ids=["outside MLX", "evaluating", "no stacks"],
)
def test_a_dead_thread_explains_a_busy_rank_only_if_stacks_show_no_step(stacks, kind):
    evidence = evidence_of(Scene(computing={1}))
    evidence.captures.append(Capture("", "file", "job.log", text="Exception in thread Thread-2:"))
    evidence.captures += [Capture("n1", "stacks", str(PID), text=stacks)] * bool(stacks)
    found = analyse(evidence).findings[0]

    assert (found.id, found.ranks) == (kind, (1,))


def last_rank_late(watched_s, its_stack):
    evidence = evidence_of(Scene(late={3}, asleep={0, 1, 2, 3}, interval_s=watched_s))
    for host, frame in {"n0": "accept_connections", "n3": its_stack}.items():
        text = f"Thread 1 (LWP {PID}):\n#0  0x1 in {frame} ()\n"
        evidence.captures += [Capture(host, "stacks", str(PID), text=text)] * bool(frame)
    return evidence


@pytest.mark.parametrize(
    ("its_stack", "culprits"), [("time_sleep", (3,)), ("make_connections", (0, 3)), ("", (0, 3))]
)
def test_a_last_rank_that_does_not_dial_is_alone_at_fault_if_it_is_not_in_init(its_stack, culprits):
    (found,) = analyse(last_rank_late(31, its_stack)).findings

    assert (found.id, found.severity, found.ranks) == ("ring-init-stuck", "error", culprits)


def test_a_last_rank_that_still_loads_is_alone_at_fault_without_a_stack():
    evidence = evidence_of(Scene(late={3}, asleep={0, 1, 2, 3}, interval_s=31))
    last = [c for c in evidence.captures if (c.host, c.source) == ("n3", "threads")][-1]
    path = f"/proc/{PID}/task/{PID}/stat"
    last.files[path] = last.files[path].replace(" 5 5 ", " 2000 5 ")

    assert [(f.id, f.ranks) for f in analyse(evidence).findings] == [("ring-init-stuck", (3,))]


@pytest.mark.parametrize(("watched_s", "clear"), [(3, False), (31, True)])
def test_an_old_job_is_watched_until_its_late_rank_has_been_seen_to_be_late(watched_s, clear):
    facts = Facts.of(last_rank_late(watched_s, "time_sleep"))

    assert policy.is_clear(facts.jobs[0], facts, watched_s, 30) is clear


@pytest.mark.parametrize("main_thread", ["Z 1 0 0 0 0 0", "R 1 0 0 0 0 4"])
def test_a_rank_that_is_slow_to_exit_has_died_and_lost_no_connection(main_thread):
    evidence = evidence_of(Scene())
    for capture in (c for c in evidence.captures if (c.host, c.source) == ("n2", "threads")):
        path = f"/proc/{PID}/task/{PID}/stat"
        capture.files[path] = capture.files[path].replace("S 1 0 0 0 0 0", main_thread)
        del capture.files[f"/proc/{PID}/fd/3"], capture.files[f"/proc/{PID}/fd/4"]

    assert [(f.id, f.ranks) for f in analyse(evidence).findings] == [("rank-died", (2,))]


@pytest.mark.parametrize(
    ("workers", "expected"), [(2, "straggler"), (1, "ring-abandoned-promises")]
)
@pytest.mark.parametrize("scene", [Scene(asleep={2}), Scene(computing={2})], ids=["idle", "busy"])
def test_a_rank_that_lacks_a_socket_worker_is_no_straggler(scene, workers, expected):
    evidence = evidence_of(scene)
    evidence.captures.append(Capture("n2", "stacks", str(PID), text=sampled(workers=workers)))

    assert [(f.id, f.ranks) for f in analyse(evidence).findings] == [(expected, (2,))]
