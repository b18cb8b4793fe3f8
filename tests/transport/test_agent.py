"""What holds once a node is reached, over all three transports."""

import pickle
import secrets
import subprocess
import sys

import psutil
import pytest

from ringdoctor.evidence import Evidence, Failure
from ringdoctor.remote.fleet import Access, Fleet
from tests.lab.installed import is_installed, mlx_environment
from tests.lab.waiting import wait_until
from tests.transport.servers import ANY_OUTPUT, outcomes, run

CONTROLLER = """
import pickle, sys
from ringdoctor.remote.fleet import Fleet
from ringdoctor.evidence import Evidence
hosts, access, argv = pickle.load(sys.stdin.buffer)
with Fleet(hosts, access, Evidence("")) as fleet:
    fleet.connect(lambda node: node.output(argv, timeout_s=100).reply())
"""


@pytest.fixture(params=["local", "openssh", "paramiko"])
def make_fleet(request):
    if request.param == "local":
        return lambda **access: Fleet(["127.0.0.1"], Access(**access), Evidence(""))
    client = request.getfixturevalue("make_client")(request.param)
    return lambda **access: client.fleet("node0", **access)


@pytest.fixture
def node(make_fleet):
    with make_fleet() as fleet:
        fleet.connect()
        assert fleet.nodes, fleet.evidence.captures
        yield fleet.nodes[0]


class Sleeper:
    """A shell and its child, which both ignore SIGTERM and can be found by their argument."""

    def __init__(self) -> None:
        self._seconds = f"99.{secrets.randbelow(10**9)}"
        self.argv = ["sh", "-c", f"trap '' TERM; sleep {self._seconds} & wait"]

    def running(self) -> list[psutil.Process]:
        processes = psutil.process_iter(["cmdline"])
        return [p for p in processes if p.info["cmdline"] == ["sleep", self._seconds]]

    def ends(self) -> bool:
        return wait_until(lambda: not self.running(), 10)


def test_a_command_gives_its_status_and_both_streams(node):
    capture = run(node, "sh", "-c", "cat; echo err >&2; exit 7", input="out\n")
    assert (capture.status, capture.text, capture.error) == (7, "out\n", "err\n")


def test_arguments_arrive_as_they_were_given(node):
    awkward = "a b 'c' \"d\" $HOME `id` \\\\ ! ; é\n*"
    assert run(node, "printf", "%s", awkward).text == awkward


def test_a_missing_command_is_said_to_be_missing(node):
    capture = run(node, "no-such-tool")
    assert (capture.status, capture.failure) == (None, Failure.NOT_INSTALLED)


def test_a_hanging_command_is_ended_while_others_are_answered(node):
    sleeper = Sleeper()
    hanging = node.run(ANY_OUTPUT, sleeper.argv, timeout_s=1)
    assert run(node, "echo", "meanwhile").text == "meanwhile\n"
    (capture,) = node.record(hanging)
    assert (capture.status, capture.failure) == (None, Failure.TIMED_OUT)
    assert sleeper.ends()


@pytest.mark.parametrize("script", ["yes", "yes >&2"])
def test_a_flood_is_cut_short(node, script):
    capture = run(node, "sh", "-c", script)
    assert capture.status is None
    assert "printed more than" in capture.error
    assert run(node, "true").status == 0


def test_output_that_is_not_text_or_looks_like_a_reply_stays_output(node):
    capture = run(node, "printf", r'\377\000\n{"id":1,"reply":{}}\n')
    assert capture.text == '\ufffd\0\n{"id":1,"reply":{}}\n'


def test_large_input_and_output_pass_whole(node):
    text = "0123456789abcde\n" * 65536
    assert run(node, "cat", input=text).text == text


def test_the_agent_runs_under_python_39(make_fleet):
    if not is_installed("python39"):
        pytest.skip("no Python 3.9: run scripts/install-lab")
    python = str(mlx_environment("python39") / "bin/python")
    with make_fleet(python=python) as fleet:
        fleet.connect()
        (node,) = fleet.nodes
        assert node.agent_python == python
        assert run(node, "echo", "hello").text == "hello\n"
        assert node.which(["sh"])
        assert node.agent.request("read", files=["/etc/hosts"]).reply().files


def test_children_end_with_the_fleet(make_fleet):
    sleeper = Sleeper()
    with make_fleet() as fleet:
        fleet.connect(lambda node: node.run(ANY_OUTPUT, sleeper.argv, timeout_s=100))
        wait_until(sleeper.running)
    assert sleeper.running() == []


def test_children_and_agent_end_when_the_controller_is_killed(make_fleet):
    fleet, sleeper = make_fleet(), Sleeper()
    with subprocess.Popen([sys.executable, "-c", CONTROLLER], stdin=subprocess.PIPE) as controller:
        pickle.dump((fleet.hosts, fleet.access, sleeper.argv), controller.stdin)
        controller.stdin.close()
        (child,) = wait_until(sleeper.running)
        agent = child.parent().parent()
        connection = psutil.Process(controller.pid).children(recursive=True)
        controller.kill()
    assert sleeper.ends()
    assert psutil.wait_procs([agent, *connection], timeout=10)[1] == []


def test_a_killed_agent_is_a_lost_node(make_fleet):
    with make_fleet() as fleet:
        fleet.connect()
        capture = run(fleet.nodes[0], "sh", "-c", "kill -9 $PPID")
    assert (capture.status, capture.error) == (None, "the node was lost")
    assert list(outcomes(fleet).values()) == ["lost"]
