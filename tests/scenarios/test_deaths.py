"""Why a job under the real mlx.launch died, and the ranks that a dead launcher leaves."""

import re
import subprocess

import pytest

from tests.lab.doctor import finish
from tests.lab.installed import REPOSITORY, mlx_environment
from tests.lab.jobs import start_job
from tests.lab.waiting import wait_until
from tests.scenarios.test_watch import Watcher

JOINED = """import os, socket, time
os.nice(19)
import mlx.core as mx
rank = mx.distributed.init().rank()
mx.eval(mx.distributed.all_sum(mx.ones(4)))
"""
FOR_EVER = "while True:\n    time.sleep(0.1)\n    mx.eval(mx.distributed.all_sum(mx.ones(4)))\n"
SERVER = f"{JOINED}if rank == 0:\n    s = socket.create_server(('127.0.0.1', 8080))\n{FOR_EVER}"


def launch(lab, *program, nodes=(0, 1)):
    launcher = [mlx_environment("newest") / "bin/mlx.launch", "--env", "HF_HUB_OFFLINE=1"]
    return [*launcher, "--hostfile", lab.hostfile(nodes=nodes), "--", lab.python, *program]


def script(lab, source):
    path = lab.new_path("job", ".py")
    path.write_text(source)
    return path


def watched(lab, command):
    process = lab.start_doctor("watch", "--save", lab.new_path("run", ".bundle"), "--", *command)
    return finish(process)


def quoted(found):
    return "\n".join(quote["text"] for quote in found["evidence"])


def test_one_rank_raises(lab):
    source = f"{JOINED}if rank == 1:\n    raise ValueError('no rows')\ntime.sleep(60)\n"
    result = watched(lab, launch(lab, script(lab, source)))

    assert result.blame == ("rank-raised", ["node1"])
    assert re.search(r"ValueError: no rows\nat .*\.py:7", quoted(result.lead))


def test_every_rank_raises(lab):
    # Ending slowly lets both print before the launcher ends either.
    source = f"{JOINED}import atexit\natexit.register(time.sleep, 1)\nraise ValueError('odd')\n"
    result = watched(lab, launch(lab, script(lab, source)))

    assert result.blame == ("rank-raised", [])
    assert result.lead["summary"].startswith("Every rank")


def test_a_killed_rank_is_not_said_to_lack_memory(lab):
    source = f"{JOINED}if rank == 1:\n    os.kill(os.getpid(), 9)\ntime.sleep(60)\n"
    result = watched(lab, launch(lab, script(lab, source)))

    assert result.blame == ("rank-died", ["node1"])
    assert "memory" not in str(result.lead)


def test_a_rank_that_never_listens_is_named_after_its_peer_has_given_up(lab):
    # The last rank dials before it listens, so it is rank 0 that it gives up on.
    source = f"import os, time\nif os.environ['MLX_RANK'] == '0':\n    time.sleep(600)\n{JOINED}"
    command = ["watch", "--stall-seconds", "90", "--", *launch(lab, script(lab, source))]
    result = finish(lab.start_doctor(*command))

    assert result.blame == ("ring-init-stuck", ["node0"])
    assert "gave up" in result.lead["summary"]


def end_as_told(lab, fix):
    lab.hub_machine.sh("\n".join(re.findall(r"(?m)^\$ (.*)", fix)), check=False)


@pytest.mark.parametrize("fixture", ["lab", "macs"])
def test_ranks_are_stale_once_their_launcher_is_gone(request, fixture):
    lab = request.getfixturevalue(fixture)
    job = start_job(lab, "server", nodes=[0, 1], launcher=True)
    assert "stale-ranks" not in lab.doctor("diagnose", "--hostfile", job.hostfile).ids
    job.process.kill()
    result = lab.doctor("check", job.hostfile, "--only", "ranks")

    assert result.blame == ("stale-ranks", ["node0", "node1"])
    fix = result.lead["fix"]
    # As if the pids had gone to other programs.
    end_as_told(lab, re.sub(r"(?<=-sqw )\d+|(?<=MLX_HOSTFILE=)/", "987654321", fix))
    assert job.is_advancing(30)
    end_as_told(lab, fix)
    wait_until(lambda: not job.is_alive(0) and not job.is_alive(1))


def test_local_ranks_are_stale_and_those_started_by_hand_are_not(lab):
    job = start_job(lab, "server", nodes=[1, 2], port=27000)
    started = lab.new_path("started")
    source = script(lab, f"{JOINED}open('{started}', 'w')\n{FOR_EVER}")
    command = [mlx_environment("newest") / "bin/mlx.launch", "-n", 2, "--", lab.python, source]
    launcher = lab.spawn(0, command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    wait_until(started.exists, 60)
    launcher.kill()
    result = lab.doctor("diagnose", "--hosts", "node0,node1,node2")

    assert (result.blame, result.lead["ranks"]) == (("stale-ranks", ["node0"]), [0, 1])
    assert job.is_advancing(30)


def test_stale_ranks_do_not_hide_a_failed_relaunch(lab):
    command, log = launch(lab, script(lab, SERVER)), lab.new_path("again", ".log")
    old = lab.hub_machine.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    wait_until(lambda: 8080 in lab.machines[0].listening_ports(), 60)
    old.kill()
    again = watched(lab, command)
    log.write_text(again.stderr)
    result = lab.doctor("diagnose", "--hosts", "node0,node1", "--log", log)
    watcher = Watcher(lab, "--hosts", "node0,node1")
    watcher.polls(2)
    watcher.process.terminate()

    for report in (again, result):
        assert (report.status, report.lead["id"]) == (1, "rank-raised")
        assert "Address already in use" in report.lead["summary"]
        assert report.finding("stale-ranks")["hosts"] == ["node0", "node1"]
    assert "launcher is gone" in finish(watcher.process).stderr


@pytest.fixture
def lm_lab(make_lab):
    return make_lab(2, mlx="lm")


def tiny_model(lab, **changes):
    folder = lab.new_path("tiny")
    folder.mkdir()
    source = (REPOSITORY / "tests/lab/tiny_model.py").read_text()
    for name, value in changes.items():
        source = re.sub(rf'("{name}": )\d+', rf"\g<1>{value}", source)
    subprocess.run([mlx_environment("lm") / "bin/python", "-c", source], cwd=folder, check=True)
    return folder


def test_a_server_whose_model_is_missing_on_one_node(lm_lab):
    model = tiny_model(lm_lab) / "model"
    lm_lab.sh(1, f"mount -t tmpfs none {model}")
    watcher = Watcher(lm_lab, "--", *launch(lm_lab, "-m", "mlx_lm.server", "--model", model))
    watcher.sees("hung", [1])
    watcher.process.terminate()
    result = finish(watcher.process)

    assert result.blame in (("rank-raised", ["node1"]), ("model-unavailable", ["node1"]))
    assert "config.json" in quoted(result.lead)


def test_too_little_data_on_one_node(lm_lab):
    tiny = tiny_model(lm_lab)
    row = """'{"text": "w1 w2"}'"""
    lm_lab.sh(1, f"mount -t tmpfs none {tiny}/data; cd {tiny}/data; echo {row} >train.jsonl")
    lm_lab.sh(1, f"cp {tiny}/data/train.jsonl {tiny}/data/valid.jsonl")
    lora = ["-m", "mlx_lm.lora", "--train", "--model", tiny / "model", "--data", tiny / "data"]
    result = watched(lm_lab, launch(lm_lab, *lora, "--num-layers", 1))

    assert result.blame == ("rank-raised", ["node1"])
    assert "Dataset must have" in result.lead["summary"]


def test_heads_that_do_not_divide_blame_no_node(lm_lab):
    model = tiny_model(lm_lab, hidden_size=36, num_attention_heads=9) / "model"
    benchmark = ["-m", "mlx_lm.benchmark", "--model", model, "-p", 8, "-g", 4]
    result = watched(lm_lab, launch(lm_lab, *benchmark))

    assert result.blame in (("rank-raised", []), ("shard-not-divisible", []))
    assert "reshape" in quoted(result.lead)


def test_a_rank_that_ends_before_its_peers_have_done(lab):
    # As a pipeline's first stage does: it leaves with a collective queued.
    source = (
        f"{JOINED}if rank == 1:\n    mx.async_eval(mx.distributed.all_sum(mx.ones(4)))\n"
        "    time.sleep(0.5)\nelse:\n    time.sleep(3)\n"
        "    for _ in range(3):\n        mx.eval(mx.distributed.all_sum(mx.ones(4)))\n"
    )
    result = watched(lab, launch(lab, script(lab, source)))

    assert result.blame == ("rank-left-early", ["node1"])
    # Whether the leaver's worker lives to log errno 9 is a race inside MLX.
    assert "[ring]" in quoted(result.lead)
