import os
import shlex
from pathlib import Path

import pytest

from ringdoctor.cluster.launcher import launcher_cluster
from ringdoctor.errors import InputError

EXAMPLES = str(Path(__file__).parents[2] / "examples" / "hostfiles")


def launched(command, cwd=EXAMPLES):
    return launcher_cluster(shlex.split(command), cwd)


def test_another_command_is_no_launcher():
    assert launched("python train.py --hosts a,b") is None


def test_hosts_are_repeated_in_place():
    cluster = launched("uv run /opt/bin/mlx.launch --hosts a,b -n 2 -p 5000 job.py --port 80")
    assert [(member.host, member.ports) for member in cluster.members] == [
        ("a", ((5000,),)),
        ("a", ((5001,),)),
        ("b", ((5002,),)),
        ("b", ((5003,),)),
    ]


def test_a_hostfile_is_read_from_the_launchers_directory_and_not_repeated():
    cluster = launched("mlx.launch -n 3 --hostfile=ring-with-envs.json --env A=1 -- job.py -n 9")
    assert (len(cluster.members), cluster.envs) == (2, ("MLX_MAX_OPS_PER_BUFFER=40", "A=1"))


def test_nccl_has_a_port_of_its_own():
    assert launched("mlx.launch --backend nccl --nccl-port 7000 job.py").coordinator_port == 7000


@pytest.mark.parametrize(
    "flags", ["-n x", "-n 0", "-n 99999999999", "-p 0", "--connections-per-ip 0", "--hostfile no"]
)
def test_bad_flags_are_bad_input(flags):
    with pytest.raises(InputError):
        launched(f"mlx.launch {flags} job.py")


def test_a_hostfile_that_is_a_pipe_is_left_to_the_launcher(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        launched("mlx.launch --hostfile pipe job.py", str(tmp_path))
