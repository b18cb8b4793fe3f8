"""What counts as proof that a command started a rank. The processes are synthetic."""

import json
import shlex
from types import SimpleNamespace

import pytest

from ringdoctor.cluster.hostfile import ring_of
from ringdoctor.remote.family import Client, Relatives
from ringdoctor.remote.logins import connection
from ringdoctor.watching.ties import Newcomers, came_through, is_only_fit

RING = json.dumps([["10.0.0.1:5000"], ["10.0.0.2:5001"]])
LOGIN = connection("10.0.0.9", 40000, "10.0.0.1", 22)
NEXT_LOGIN = connection("10.0.0.9", 40001, "10.0.0.1", 22)


def client(*connections, host="node0", ring=RING, is_shared=False):
    """As mlx.launch runs it."""
    script = f"echo {shlex.quote(ring)} >$fname; export MLX_HOSTFILE=$fname; export MLX_RANK=0; "
    return Client(("ssh", "-tt", host, script), frozenset(connections), is_shared)


def rank(pid):
    process = SimpleNamespace(pid=pid, env={"MLX_RANK": "0", "MLX_HOSTFILE": f"/tmp/{pid}"})
    return SimpleNamespace(process=process, ring=ring_of(RING))


def fits(clients, other_clients=(), ranks=(), starting=()):
    ranks = [rank(1), *ranks]
    processes = [one.process for one in (*ranks, *starting)]
    new = Newcomers(["node0"], ranks, processes, {process.pid: LOGIN for process in processes})
    return is_only_fit(ranks[0], new, Relatives({}, list(clients), list(other_clients)))


def test_a_connection_is_proof_only_if_it_is_the_same_and_carries_nobody_else():
    assert came_through(LOGIN, [client(NEXT_LOGIN), client(LOGIN)])
    assert not came_through(LOGIN, [client(NEXT_LOGIN)])
    assert not came_through(LOGIN, [client(LOGIN, is_shared=True)])
    assert not came_through(None, [client(LOGIN)])


def test_the_two_ends_may_spell_an_address_differently():
    assert connection("::ffff:10.0.0.9", 40000, "10.0.0.1", 22) == LOGIN
    assert connection("fe80::1%en0", 1, "fe80::2%en0", 22) == ("fe80::1", 1, "fe80::2", 22)


def test_behind_a_shared_connection_the_one_rank_that_fits_the_command_line_is_ours():
    assert fits([client()])


@pytest.mark.parametrize(
    "scene",
    [
        {"clients": []},
        {"clients": [client(host="node1")]},
        {"clients": [client(ring=RING.replace("5000", "6000"))]},
        {"clients": [client(NEXT_LOGIN)]},
        {"clients": [client()], "other_clients": [client()]},
        {"clients": [client()], "ranks": [rank(2)]},
        {"clients": [client()], "starting": [rank(2)]},
    ],
    ids=["no ssh", "host", "ring", "connection", "rival ssh", "twin", "twin that is starting"],
)
def test_any_doubt_leaves_a_rank_untied(scene):
    assert not fits(**scene)
