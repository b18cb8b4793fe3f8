"""`check`, `diagnose` and `watch` on the lab, each beside what it replaces."""

import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.measure import Row, cpu_s, paired, peak_mb, status_mb, timed
from tests.lab import faults
from tests.lab.cluster import Lab, wait_until
from tests.lab.installed import CONTROLLER_BIN, mlx_environment
from tests.lab.jobs import Job, start_job
from tests.lab.probes import own_process

_PLAIN_JOB = Path(__file__).with_name("plain_all_sum.py")
_COMPARED_BYTES = 4 << 20
# With two nodes, each rank has a core.
_SIZES = (4, 2)


def _launch(lab: Lab, hostfile: Path, elements: int, rounds: int) -> float:
    argv = [mlx_environment("newest") / "bin/mlx.launch", "--hostfile", hostfile, "--"]
    argv += [lab.python, _PLAIN_JOB, elements, rounds]
    launcher = lab.hub_machine.spawn(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    output = launcher.stdout.read()
    launcher.wait()
    return float(re.search(r"seconds (\S+)", output)[1])


def _ssh(lab: Lab, host: str, *command: object) -> subprocess.Popen:
    argv = ["ssh", "-F", lab.ssh_config, host, *command]
    return lab.hub_machine.spawn(argv, stdout=subprocess.DEVNULL)


def whole_check() -> Iterator[Row]:
    for nodes in _SIZES:
        with Lab(nodes, default_kex=True) as lab:
            yield _check_beside_launch(lab)
    with Lab(default_kex=True) as lab:
        faults.drop_port(lab, 2, 32325)
        seconds = timed(lambda: lab.doctor("check", lab.hostfile()))
        yield Row("`check`, a dropped port", f"{seconds:.1f} s", "", "", "10 s")


def _check_beside_launch(lab: Lab) -> Row:
    hostfile, results = lab.hostfile(), []
    ours, theirs = paired(
        lambda: timed(lambda: results.append(lab.doctor("check", hostfile, "--strict"))),
        lambda: timed(lambda: _launch(lab, hostfile, 1, 1)),
        19,
    )
    proven = [sum(bool(f["fence"]) for f in r.report["fabrics"]) for r in results if not r.status]
    return Row(
        f"`check`, {len(lab.hosts)} nodes, 2 fabrics",
        f"{ours:.2f} s; {proven.count(2)} of {len(results)} clean",
        f"`mlx.launch`, one `all_sum`: {theirs:.2f} s",
        f"{ours / theirs:.2f}",
        "1.0; aim 0.5",
    )


def hung_ranks() -> Iterator[Row]:
    for nodes in _SIZES:
        with Lab(nodes, default_kex=True) as lab:
            job = start_job(lab)
            faults.straggle(job, 1)
            time.sleep(31)
            for options in ([], ["-v"]):
                yield _diagnose_beside_py_spy(lab, job, options)


def _diagnose_beside_py_spy(lab: Lab, job: Job, options: list[str]) -> Row:
    def diagnose() -> None:
        result = lab.doctor("diagnose", "--hostfile", job.hostfile, *options, json=False)
        assert result.status == 1 and re.search(r"(?s)rank 1 on node1.*workload.py:", result.stdout)

    def py_spy() -> None:
        for rank, host in enumerate(lab.hosts):
            dump = (CONTROLLER_BIN / "py-spy", "dump", "--native", "--pid", job.pid(rank))
            assert _ssh(lab, host, *dump).wait() == 0

    ours, theirs = paired(lambda: timed(diagnose), lambda: timed(py_spy), 7)
    return Row(
        f"`{' '.join(['diagnose', *options])}`, {len(lab.hosts)} hung ranks",
        f"{ours:.2f} s",
        f"`ssh py-spy dump --native`, node by node: {theirs:.2f} s",
        f"{ours / theirs:.2f}",
        "1.0",
    )


def many_nodes() -> Iterator[Row]:
    with Lab(64, default_kex=True) as lab:
        peaks: dict[int, float] = {}

        def check(size: int) -> float:
            hostfile = lab.hostfile(nodes=range(size))
            started = time.perf_counter()
            doctor = lab.start_doctor(
                "check", hostfile, "--no-probe", "--strict", stdout=subprocess.DEVNULL
            )
            peaks[size] = peak_mb(doctor)
            assert doctor.returncode == 0
            return time.perf_counter() - started

        def log_in() -> None:
            logins = [_ssh(lab, host, "true") for host in lab.hosts]
            assert all(login.wait() == 0 for login in logins)

        ours, theirs = paired(lambda: check(64), lambda: timed(log_in), 3)
        result, baseline = (
            f"{ours:.1f} s, {peaks[64]:.0f} MB",
            f"parallel `ssh true`: {theirs:.1f} s",
        )
        yield Row(
            "`check --no-probe`, 64 nodes", result, baseline, f"{ours / theirs:.2f}", "2; 200 MB"
        )
        large, small = paired(lambda: check(40), lambda: check(4), 3)
        yield Row(
            "the same, 40 nodes",
            f"{large:.1f} s, {peaks[40]:.0f} MB",
            f"4 nodes: {small:.2f} s, {peaks[4]:.0f} MB",
            f"{large / small:.1f}; {peaks[40] / peaks[4]:.1f}",
            "10",
        )


def bandwidth() -> Iterator[Row]:
    for link, rate in (("a 500 Mbit/s link", "500mbit"), ("unshaped links", None)):
        with Lab(2, fabrics=1) as lab:
            if rate:
                faults.slow_fabric(lab, 0, rate)
            hostfile = lab.hostfile()

            def probe(lab: Lab = lab, hostfile: Path = hostfile) -> float:
                sizes = lab.doctor("check", hostfile).report["fabrics"][0]["all_sum"]["sizes"]
                return next(s["busbw_gbps"] for s in sizes if s["size_bytes"] == _COMPARED_BYTES)

            def plain(lab: Lab = lab, hostfile: Path = hostfile) -> float:
                return _COMPARED_BYTES * 8 / _launch(lab, hostfile, _COMPARED_BYTES // 4, 20) / 1e9

            ours, theirs = paired(probe, plain, 7)
            work, baseline = (
                f"`all_sum` of 4 MiB, 2 nodes, {link}",
                f"a plain loop: {theirs:.3g} Gbit/s",
            )
            yield Row(work, f"{ours:.3g} Gbit/s", baseline, f"{ours / theirs:.2f}", "0.9 to 1.1")


def _polls(metrics: Path) -> int:
    text = metrics.read_text() if metrics.exists() else ""
    return int("".join(re.findall(r"(?m)^ringdoctor_polls_total (\d+)", text)) or 0)


def _node_cpu_s(lab: Lab) -> float:
    """The agent with its commands, and the shell and sshd above it."""
    processes, pid, total = lab.machines[1].processes(), own_process(lab, 1, "ringdoctor-agent"), 0
    for _ in range(3):
        total += cpu_s(lab.sh(1, f"cat /proc/{pid}/stat").stdout)
        pid = processes[pid].parent
    return total


def watch_cost() -> Iterator[Row]:
    for backend in ("ring", "jaccl", "mpi"):
        with Lab(2, jaccl=True) as lab:
            job, metrics = start_job(lab, "server", backend=backend), lab.new_path("watch", ".prom")
            lab.start_doctor("watch", "--hostfile", job.hostfile, "--metrics", metrics)
            wait_until(lambda metrics=metrics: _polls(metrics) > 2, 30)
            before = _node_cpu_s(lab)
            time.sleep(60)
            share = (_node_cpu_s(lab) - before) / 60
            yield Row(f"`watch` on a node, {backend}", f"{share:.2%} of a core", "", "", "1%")


def watch_memory() -> Iterator[Row]:
    with Lab(2) as lab:
        job, metrics = start_job(lab, "server"), lab.new_path("watch", ".prom")
        doctor = lab.start_doctor(
            "watch", "--hostfile", job.hostfile, "--metrics", metrics, "--interval", 0.001
        )
        sizes = []
        for count in (500, 10_000):
            while _polls(metrics) < count:
                assert doctor.poll() is None
                time.sleep(0.5)
            sizes.append(status_mb(doctor.pid, "VmRSS"))
        baseline = f"after 500 polls: {sizes[0]:.1f} MB"
        yield Row(
            "`watch`, after 10,000 polls",
            f"{sizes[1]:.1f} MB",
            baseline,
            f"{sizes[1] / sizes[0]:.2f}",
            "flat",
        )
