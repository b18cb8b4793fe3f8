"""This Mac's own tools and GPU, asked as any node's are. Fast synch is never turned on."""

import os
import platform
import socket
import subprocess
import sys
from unittest.mock import Mock

import pytest

from ringdoctor.collect import inventory
from ringdoctor.collect.fleet import Access, Fleet
from ringdoctor.collect.gpu import send_canary
from ringdoctor.collect.interpreter import find_interpreter
from ringdoctor.collect.ranks import list_processes, take_reading
from ringdoctor.collect.stacks import sample_ranks
from ringdoctor.evidence import Evidence
from ringdoctor.facts import gpu
from ringdoctor.facts.captures import Captures
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.facts.processes import find_rounds
from ringdoctor.parse import system
from ringdoctor.parse.processes import Process
from ringdoctor.parse.stacks import parse_dumps

HOST = "127.0.0.1"

pytestmark = [
    pytest.mark.macos,
    pytest.mark.skipif(sys.platform != "darwin", reason="needs macOS"),
]
needs_apple_silicon = pytest.mark.skipif(platform.machine() != "arm64", reason="needs Metal")


@pytest.fixture
def node():
    with Fleet([HOST], Access(), Evidence("check")) as fleet:
        fleet.connect()
        (node,) = fleet.nodes
        yield node


@pytest.fixture
def rank():
    """A process that has loaded MLX, is given a rank, and only waits."""
    program = "import sys, mlx.core; print(flush=True); sys.stdin.read()"
    env = {**os.environ, "MLX_RANK": "3"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=env, **pipes) as process:
        process.stdout.readline()
        yield process


def facts_of(node) -> NodeFacts:
    return NodeFacts(HOST, Captures(node.evidence))


def test_the_inventory_parses(node):
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
        node.record(
            *inventory.ask_hardware(node),
            *inventory.ask_interfaces(node),
            *inventory.ask_mac_settings(node),
            inventory.ask_route(node, HOST),
            inventory.ask_listeners(node),
        )
    facts = facts_of(node)
    assert system.version_tuple(facts.os_version) >= (13,)
    assert facts.captures.read(HOST, "vm_stat", system.parse_wired_bytes) > 0
    assert facts.memory.total_bytes >= 1 << 30
    assert set(facts.interfaces) == {name for _, name in socket.if_nameindex()}
    assert facts.route(HOST).kind == "loopback"
    assert (os.getpid(), port) in [(found.pid, found.local.port) for found in facts.listeners]
    assert facts.captures.read(HOST, "firewall", system.parse_firewall_state) in (0, 1, 2)
    assert facts.captures.read(HOST, "pmset", system.parse_sleep_minutes) is not None
    assert facts.captures.skips == {}


def test_a_process_shows_its_threads_and_its_sockets_counters(node):
    with socket.create_server((HOST, 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address) as sender, listener.accept()[0] as receiver:
            sender.sendall(bytes(100))
            receiver.recv(1, socket.MSG_PEEK)
            listed = list_processes(node, [os.getpid()])
            take_reading(node, [os.getpid()], "0")
    facts = facts_of(node)
    (taken,) = find_rounds(facts, listed)
    reading = taken.readings[os.getpid()]
    assert reading.state.threads[0].user_s > 0
    (unread,) = [s for s in reading.sockets if s.local == address and s.state == "ESTABLISHED"]
    assert unread.recv_queue >= 100
    assert unread.received_bytes >= 100
    # macOS 27 may hide netstat's table, and nettop then gives the counters.
    assert set(facts.captures.skips) <= {(HOST, "netstat")}


@needs_apple_silicon
def test_a_rank_is_found_with_its_library_and_its_environment(node, rank):
    (found,) = [process for process in list_processes(node) if process.pid == rank.pid]
    assert found.env["MLX_RANK"] == "3"
    assert found.library.endswith("/libmlx.dylib")
    assert os.path.samefile(found.cwd, ".")


@needs_apple_silicon
def test_sample_gives_a_whole_dump(node, rank):
    sample_ranks(node, [Mock(alive=True, process=Process(rank.pid, 0, 0, ""))], may_pause=False)
    capture = facts_of(node).captures.get(HOST, "stacks", str(rank.pid))
    assert [dump.whole for dump in parse_dumps(capture.text)] == [True], capture.error


@needs_apple_silicon
def test_the_metal_canary_passes(node):
    find_interpreter(node, sys.executable)
    assert facts_of(node).mlx.sha256
    if facts_of(node).gpu_kind != "metal":
        pytest.skip("this Mac has no Metal device, as on some virtual machines")
    send_canary(node, [])
    state = gpu.find_gpu_state(facts_of(node), [])
    assert state.state in (gpu.HEALTHY, gpu.SLOW_FIRST), state.canary
