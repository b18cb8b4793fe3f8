"""A real job holds secrets in its arguments and variables, and no output of ours does."""

import pytest

from tests.lab import faults
from tests.lab.jobs import Job, Plan, planned_job

ARGUMENTS = [
    *("--max-tokens", "9"),
    *("--access-tokens", "hush1", "--api-key-value", "hush2", "--secret-id=hush3"),
    *("--passwd", "hush4", "--password", "two hush5 --hush6 words"),
    *('{"api_key": "hush7"}', "Authorization: Bearer hush8", "-phush9"),
    *("--prompt", "first hush10\n77 hush11\n  hush13"),
    *("--model", "https://hush14:hush16@example.org/m?hush17"),
]
VARIABLES = {"HF_TOKEN": "hush12"}


@pytest.fixture(params=["pystack", "py-spy", "macos"])
def nodes(request, make_lab):
    if request.param == "macos":
        return request.getfixturevalue("macs")
    return make_lab() if request.param == "pystack" else make_lab(2, samplers="gdb")


def test_diagnose_keeps_no_secret_of_a_rank(nodes, monkeypatch):
    spawn = nodes.spawn
    job = Job(nodes, Plan(nodes=[0, 1], env=VARIABLES))
    with monkeypatch.context() as patch:
        patch.setattr(nodes, "spawn", lambda n, argv, **more: spawn(n, argv + ARGUMENTS, **more))
        job.start()
    job.wait_for_steps()
    faults.straggle(job, 1)
    bundle = nodes.new_path("hang", ".bundle")
    options = ["--hostfile", job.hostfile, "--stall-seconds", 2, "--save", bundle]
    result = nodes.doctor("diagnose", *options)
    assert [n for n in range(20) if f"hush{n}" in bundle.read_text() + result.stdout] == []
    assert result.blame == ("straggler", ["node1"]), result
    assert "workload.py … --max-tokens 9 " in result.report["processes"][0]["command"]


@pytest.mark.parametrize("ours", [[], ["--redact"]])
def test_watch_keeps_no_secret_of_its_command(lab, ours):
    job = planned_job(lab, nodes=[0, 1], steps=5, env=VARIABLES)
    launcher, *arguments = job.command
    bundle = lab.new_path("run", ".bundle")
    options = ["--save", bundle, "--on-hang", "echo hush15", *ours]
    result = lab.doctor("watch", *options, "--", launcher, "--verbose", *arguments, *ARGUMENTS)
    assert result.status == 0, result
    assert "hush1" in result.stderr, "the job's own output passes unchanged"
    assert [n for n in range(20) if f"hush{n}" in bundle.read_text() + result.stdout] == []
