"""Why a job died, by its logs. They are synthetic, in the layouts of the real programs."""

import io
import json
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringdoctor.analysis import analyse
from ringdoctor.evidence import Capture, Evidence
from ringdoctor.facts.examination import DiagnoseSettings
from ringdoctor.inputs.sieve import END_BYTES, WHOLE_BYTES, excerpt
from ringdoctor.parse.oom import JETSAM_KILL, LINUX_KILL, parse_oom_kills
from ringdoctor.parse.tracebacks import find_exceptions
from tests.parse.support import seeded
from tests.synthetic import PID, Scene, address, evidence_of

BAD = "ValueError: the batch is empty"
LOST = "RuntimeError: [ring] connection to a peer was lost"
CLOSED = "[ring] Socket 4 was closed by the peer\n"
EBADF = "[ring] Receiving from socket 3 failed with errno 9\n"
LAUNCHER = "/v/site-packages/mlx/_distributed_utils/launch.py"


def traceback(last=BAD, outer="<module>", path="/jobs/data.py", inner="load"):
    return (
        "Traceback (most recent call last):\n"
        f'  File "/jobs/train.py", line 40, in {outer}\n    main()\n'
        f'  File "{path}", line 7, in {inner}\n    step()\n    ^^^^^^\n{last}\n'
    )


def exits(*ranks, code=1):
    return "".join(f"[WARN] Node with rank {rank} exited with code {code}\n" for rank in ranks)


def explained(*shared, **named):
    logs = {**{f"job{n}.log": text for n, text in enumerate(shared)}, **named}
    captures = [Capture("", "file", name, text=text) for name, text in logs.items()]
    return analyse(Evidence("explain", captures=captures))


def words(found):
    return "\n".join([found.summary, *(quote.text for quote in found.evidence), found.fix])


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


INTERLEAVED = "".join(line * 2 for line in traceback().splitlines(keepends=True))
CLEAN_UP = "Exception in thread Thread-1 (_thread_fn):\n" + traceback(
    "subprocess.CalledProcessError: status 1", "_bootstrap_inner", LAUNCHER, "terminate"
)
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"
SURVIVED = traceback("KeyError: 'user'", "handle") + "Iter 1: loss 2.0\n" * 40
SERVER_DIED = "ERROR - mlx_lm.server generation thread died: odd state\n"
RAISED = {
    "one rank": (traceback() + exits(1) + CLEAN_UP, [1], "Rank 1 raised.*data.py:7 in load"),
    "exit is told first": (exits(1) + traceback(), [1], BAD),
    "all, one exit": (traceback() * 2 + exits(1), [], "All 2 ranks"),
    "interleaved": (INTERLEAVED + exits(0, 1), [], "All 2 ranks.*data.py:7"),
    "two of three": (traceback() * 2 + exits(0, 2), [0, 2], "Ranks 0 and 2"),
    "two runs": ((traceback() + exits(1)) * 2, [1], "Rank 1"),
    "only the victim's exit": (traceback() + CLOSED + traceback(LOST) + exits(0), [], "One rank"),
    "echo first": (CLOSED + traceback(LOST) + traceback() + exits(0, 1), [], BAD),
    "echo inside": (traceback().replace("    main", CLOSED + "    main") + exits(1), [1], BAD),
    "chain": (traceback("KeyError: 'k'", "f") + CHAIN + traceback() + exits(1), [1], "after KeyE"),
    "survived one first": (SURVIVED + traceback() + exits(1), [1], f"^Rank 1 raised {BAD}"),
    "printed, then left": (traceback(outer="main") + exits(1), [1], BAD),
    "printed after its exit": (exits(1) + traceback(outer="main") + "bye\n" * 99, [1], BAD),
    "printed before the clean-up": (traceback(outer="main") + CLEAN_UP * 2 + CLOSED, [], BAD),
    "printed between echoes": (CLOSED + traceback(outer="main") + CLOSED * 20, [], BAD),
    "thread": ("Exception in thread w:\n" + traceback(outer="run") + CLOSED, [], BAD),
    "no Error in its name": (traceback("app.Stop") + exits(1), [1], "app.Stop"),
    "prefixed": (prefixed("12:00:01 job | ", traceback()) + exits(1), [1], f"raised {BAD}"),
    "tagged": (prefixed("[1,2]<stderr>:", traceback(path="/mlx_lm/lora.py")), [2], BAD),
    "syntax": ('  File "a.py", line 1\n    )\nSyntaxError: bad\n' + exits(0), [0], "a.py:1"),
    "server": (SERVER_DIED, [], "odd state"),
    "server's rank aborts": (SERVER_DIED + exits(2, code=-6), [2], "Rank 2.*odd state"),
    "server's rank is killed": (SERVER_DIED + exits(2, code=-9), [], "odd state"),
    "its peer aborts on the way out": (
        CLOSED
        + "terminate called without an active exception\n"
        + exits(2, code=255)
        + SERVER_DIED,
        [],
        "odd state",
    ),
    "as on a Mac": (
        CLOSED + "libc++abi: terminating\n" + exits(2, code=255) + SERVER_DIED,
        [],
        "odd state",
    ),
    "exo": ("Runner 12 crashed with critical exception odd state\n", [], "odd state"),
    "libc++": (
        "libc++abi: terminating due to uncaught exception of type std::out_of_range: at\n"
        + exits(1, code=255),
        [1],
        "out_of_range: at",
    ),
    "libstdc++": (
        "terminate called after throwing an instance of 'std::logic_error'\n  what():  odd\n"
        + exits(1, code=-6),
        [1],
        "logic_error: odd",
    ),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", RAISED)
def test_the_first_real_exception_is_the_verdict(name, newline):
    log, ranks, said = RAISED[name]
    lead = explained(log.replace("\n", newline)).findings[0]

    assert (lead.id, lead.severity, list(lead.ranks)) == ("rank-raised", "error", ranks)
    assert re.search(said, words(lead), re.S)
    assert "memory" not in words(lead)


@pytest.mark.parametrize(
    "death",
    [
        "Exception in thread Thread-1 (_generate):\n" + traceback(LOST, "_bootstrap_inner"),
        f"ERROR - mlx_lm.server generation thread died: {LOST.partition(' ')[2]}\n"
        + traceback(LOST, "_run_generate")
        + traceback("RuntimeError: generation thread died", "process_request_thread"),
    ],
    ids=["uncaught", "logged"],
)
def test_a_generation_thread_that_lost_its_peer_is_no_cause(death):
    reset = "[ring] Sending to socket 6 failed with errno 104\n"
    ids = [found.id for found in explained(reset + death).findings]

    assert ids[0] == "ring-connection-reset" and "swallowed-exception" not in ids


def test_a_ranks_own_log_names_it():
    report = explained(**{"rank0.log": CLOSED + traceback("OSError: x"), "rank1.log": traceback()})

    assert (report.findings[0].id, report.findings[0].ranks) == ("rank-raised", (1,))


def test_a_known_exception_on_every_rank_blames_none():
    log = traceback("ModuleNotFoundError: No module named 'yaml'") * 2 + exits(1)
    (found,) = explained(log).findings

    assert (found.id, found.ranks) == ("rank-startup-failed", ())


@pytest.mark.parametrize("log", [traceback(), SURVIVED, traceback(outer="f", path="/mlx_lm/a.py")])
def test_a_traceback_that_ended_no_rank_is_quoted_and_is_no_error(log):
    report = explained(log)

    assert (report.status, report.findings) == ("incomplete", [])
    assert re.search("(Value|Key)Error: ", report.verdict)


@pytest.mark.parametrize(
    ("log", "id", "said"),
    [
        (SURVIVED + exits(1, code=255), "rank-died", "255"),
        (CLOSED + traceback() + exits(1, code=-9) + exits(0), "rank-died", "-9"),
        (traceback("KeyboardInterrupt") + exits(1), "rank-died", "code 1"),
        ("app: error: no --model\n" + exits(0, code=2), "rank-startup-failed", "no --model"),
        ("bash: x: Permission denied\n" + exits(1, code=126), "rank-startup-failed", "denied"),
        (exits(1, code=127) + "bash: x: not found\n", "rank-startup-failed", "x: not found"),
        (traceback(path=LAUNCHER), "mlx-tool-failed", BAD),
        (EBADF + CLOSED + traceback(LOST) + exits(2), "rank-left-early", "errno 9"),
        (CLOSED + traceback(LOST) + EBADF + exits(2), "rank-left-early", "errno 9"),
        (CLOSED + EBADF + exits(1, code=255) + exits(2), "rank-died", "Rank 1"),
        (
            traceback("_pickle.UnpicklingError: bad key", "run", inner="_share_object"),
            "collective-mismatch",
            "bad key",
        ),
        ("Runner 1 crashed with critical exception [Fence::wait] Timed out", "fence-deadlock", "T"),
        ('Thread 7 (idle): "M"\n    step (mlx_lm/generate.py:9)\n', "hang-undecided", "py:9"),
    ],
)
def test_other_ends(log, id, said):
    lead = explained(log).findings[0]

    assert lead.id == id
    assert said in words(lead)
    assert "memory" not in words(lead)


@pytest.mark.parametrize("name", RAISED)
def test_an_exception_is_found_in_the_middle_of_a_long_log(name):
    log = RAISED[name][0]
    noise = (SURVIVED + "Iter 2: loss 1.0\n" * 400).encode()
    data = noise * (WHOLE_BYTES // len(noise) + 1) + log.encode() + b"Iter 3\n" * END_BYTES
    kept = excerpt(data[: WHOLE_BYTES + 1], io.BytesIO(data[WHOLE_BYTES + 1 :]), "log").decode()

    assert explained(kept).findings[0].summary == explained(log).findings[0].summary


# Open MPI 4.1 and 5.0 wrap this message at different words.
IMPROPER = (
    "mpirun has exited due to process rank 2 with PID 0 on\nnode n2 exiting improperly. There\n",
    "prterun has exited due to process rank 2 with PID 71 on node n2 exiting\nimproperly. There\n",
)


def noticed_by(rank):
    return (
        "[n1:00000] *** An error occurred in Socket closed\n"
        f"[n1:00000] *** reported by process [1234,{rank}]\n"
    )


@pytest.mark.parametrize("log", IMPROPER)
def test_mpirun_names_a_rank_that_left_unless_it_only_noticed(log):
    lead = explained(noticed_by(1) + log).findings[0]

    assert (lead.id, lead.ranks) == ("rank-left-early", (2,))
    assert not any(found.ranks for found in explained(noticed_by(2) + log).findings)


# The format of mm/oom_kill.c.
def oom_line(uptime_s, name="python3", pid=PID):
    return (
        f"[{uptime_s:12.6f}] Out of memory: Killed process {pid} ({name}) total-vm:9437184kB, "
        "anon-rss:8388608kB, file-rss:4kB, shmem-rss:0kB, UID:1000 pgtables:99kB oom_score_adj:0\n"
    )


def jetsam(name, reason):
    sizes = {"rpages": 65536, "physicalPages": {"internal": [1, 2]}}
    killed = {"pid": 9, **sizes, "reason": reason, "name": name}
    processes = [{"pid": 3, "name": "Diary", **sizes}, killed, {"name": "Python", **sizes}]
    body = {"memoryStatus": {"pageSize": 16384, "memoryPages": {}}, "processes": processes}
    return '{"bug_type":"298"}\n' + json.dumps(body, indent=2, separators=(",", " : "))


@pytest.mark.parametrize(
    ("keep", "text", "sizes"),
    [
        (LINUX_KILL, oom_line(5, "Diary") + oom_line(6), [8 << 30]),
        (JETSAM_KILL, jetsam("Python", "vm-compressor-space-shortage"), [1 << 30]),
        (JETSAM_KILL, jetsam("Python", "idle-exit"), []),
        (JETSAM_KILL, jetsam("Diary", "highwater"), []),
    ],
)
def test_only_a_kill_that_may_be_a_ranks_leaves_the_node(keep, text, sizes):
    kept = "\n".join(re.findall(keep, text))

    assert "Diary" not in kept
    assert [kill.size_bytes for kill in parse_oom_kills(kept)] == sizes
    assert [found.id for found in explained(text).findings] == ["rank-died"] * len(sizes)


@pytest.mark.parametrize(
    ("host", "uptime_s", "is_named"), [("n1", 890, True), ("n1", 20, False), ("n0", 890, False)]
)
def test_memory_is_named_for_a_recent_kill_on_the_dead_ranks_node(host, uptime_s, is_named):
    evidence = evidence_of(Scene(size=2))
    evidence.captures[:] = [c for c in evidence.captures if c.source not in ("proc", "threads")]
    settings = msgspec.json.encode(DiagnoseSettings(30)).decode()
    evidence.captures += [
        *(Capture(node, "proc", files={"/proc/uptime": "900.0 1.0"}) for node in ("n0", "n1")),
        Capture("", "examination", text=settings),
        Capture(host, "dmesg", text=oom_line(uptime_s)),
        Capture("", "file", "job.log", text=exits(1, code=255)),
    ]
    lead = analyse(evidence).findings[0]

    assert (lead.id, lead.hosts) == ("rank-died", ("n1",))
    assert ("memory" in words(lead)) is is_named


@pytest.mark.parametrize(
    ("peak_gb", "code", "is_named"), [(16.5, -9, True), (4.0, -9, False), (16.5, 3, False)]
)
def test_a_kill_with_no_record_needs_the_numbers_to_match(peak_gb, code, is_named):
    evidence = evidence_of(Scene(size=2))
    evidence.captures[:] = [c for c in evidence.captures if c.source not in ("proc", "threads")]
    evidence.captures += [
        Capture("n1", "meminfo", files={"/proc/meminfo": f"MemTotal: {16 << 20} kB"}),
        Capture("", "file", "job.log", text=f"Peak mem {peak_gb} GB\n{exits(1, code=code)}"),
    ]
    lead = analyse(evidence).findings[0]

    assert (lead.id, "memory" in words(lead)) == ("rank-died", is_named)


PIECES = sorted({line for log, _, _ in RAISED.values() for line in log.splitlines(keepends=True)})


@seeded(150)
@given(st.lists(st.sampled_from([*PIECES, oom_line(1), '"rpages"{']) | st.text(max_size=9)))
def test_any_mix_of_lines_is_read(pieces):
    text = "".join(pieces)

    assert all(0 <= one.start <= one.end <= len(text) for one in find_exceptions(text))
    assert [skip for skip in explained(text).skipped if skip.check == "internal"] == []


ONE_RAISED = CLOSED + traceback(LOST) + traceback() + traceback(LOST) + exits(0)


def watched_to_its_end(*closed, log=ONE_RAISED):
    """Three ranks that ran for 5 s. Each socket is the rank that closed first, and its timer."""
    evidence = evidence_of(Scene(size=3))
    evidence.command = "watch"
    kept = [c for c in evidence.captures if c.source in ("connection", "uname")]
    settings = DiagnoseSettings(30, started_s=1.0, exit_status=0, is_launcher=True, saw_a_rank=True)
    kept += [
        Capture("", "examination", text=msgspec.json.encode(settings).decode()),
        Capture("", "file", "job.log", text=log),
    ]
    for rank in range(3):
        ends = f"{address(rank)}:{32323 + rank} {address((rank - 1) % 3)}"
        table = "State Recv-Q Send-Q\n" + "".join(
            f"TIME-WAIT 0 0 {ends}:{41000 + n} {timer and f'timer:(timewait,{timer},0)'}\n"
            for n, (closer, timer) in enumerate(closed)
            if closer == rank
        )
        kept += [
            Capture(f"n{rank}", "proc", files={"/proc/uptime": "900.0 1.0"}),
            Capture(f"n{rank}", "threads", "0", time_s=6.0),
            Capture(f"n{rank}", "ss", "0", time_s=6.0, text=table),
        ]
    evidence.captures[:] = kept
    return analyse(evidence).findings[0]


@pytest.mark.parametrize(
    ("closed", "hosts"),
    [
        ([(1, "58sec"), (0, "58sec")], ("n1",)),
        ([(1, "58sec"), (0, "58sec"), (0, "49sec"), (2, "49sec")], ("n1",)),
        ([(1, "49sec"), (0, "49sec")], ()),
        ([(1, "58sec"), (0, "58sec"), (0, "")], ()),
        ([], ()),
    ],
    ids=["one run", "a relaunch", "only an earlier run's", "one of no known age", "all reset"],
)
def test_this_runs_sockets_name_the_raiser_and_the_first_exit_does_not(closed, hosts):
    lead = watched_to_its_end(*closed)

    assert (lead.id, lead.hosts) == ("rank-raised", hosts)
    assert "ringdoctor watch" not in lead.fix


RESET = "[ring] Receiving from socket 4 failed with errno 104\n"


@pytest.mark.parametrize(
    ("first_line", "closed", "verdict"),
    [
        (CLOSED, [(1, "58sec")], ("rank-left-early", "likely", (1,))),
        (CLOSED, [], ("ring-connection-reset", "likely", ())),
        (RESET, [(1, "58sec")], ("ring-connection-reset", "likely", ())),
    ],
    ids=["one suspect", "two suspects", "the reset came first"],
)
def test_a_rank_whose_exit_code_is_never_told_is_named_by_its_sockets(first_line, closed, verdict):
    log = first_line + RESET + traceback(LOST) + exits(2) + CLEAN_UP * 2
    lead = watched_to_its_end(*closed, log=log)

    assert (lead.id, lead.confidence, lead.ranks) == verdict


def test_peers_that_raise_while_the_launcher_tells_of_no_exit_have_been_left():
    lead = watched_to_its_end((1, "58sec"), (0, "58sec"), log=(CLOSED + traceback(LOST)) * 2)

    assert (lead.id, lead.severity, lead.hosts) == ("rank-left-early", "error", ("n1",))


@pytest.mark.parametrize(
    ("told", "raised", "killed"),
    [
        (exits(1, 2) + exits(0, code=255), 2, (0,)),
        (exits(1) + exits(2, code=255) + exits(0), 2, (2,)),
        (exits(1, 2) + exits(0, code=255), 3, None),
        (exits(1) + exits(0, 2, code=255), 1, None),
        (exits(1) + exits(2, code=255) + "[WARN] Node with rank 0 was killed\n", 1, (2,)),
    ],
    ids=["last", "between", "it had raised too", "two signals", "the launcher ended a peer"],
)
def test_a_killed_rank_is_named_although_its_peers_exits_are_told_first(told, raised, killed):
    findings = explained((CLOSED + traceback(LOST)) * raised + told).findings

    assert next((found.ranks for found in findings if found.id == "rank-died"), None) == killed
