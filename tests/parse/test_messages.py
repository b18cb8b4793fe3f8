import errno
import sys

import pytest

from ringdoctor.knowledge import errnos
from ringdoctor.knowledge.messages import MESSAGES, NEEDLES
from ringdoctor.parse.log import parse_log
from tests.parse.wordings import WORDINGS

NEAR_MISSES = [
    "ConnectionResetError: [Errno 104] Connection reset by peer",
    "[ring] Attempt 0 waiting 1000 ms (error: 111 )",
    "[jaccl] Connection attempt 0 waiting 1000 ms",
    "[ring] Rank 0 accepting\n[ring] Rank 1 connecting to 0",
    "[redis] Couldn't connect (error: 61)",
    "OSError: [Errno 14] Bad address",
    "skipping flash attention after ImportError: no such module",
    "falling back (ModuleNotFoundError: no such module)",
    "Exception in thread Thread-4 (download):",
    "bash -c cd /srv || echo 'Failed to change directory to' /srv",
    "Linear layer with bias does not support activation quantization",
]


def ids(text, writer=""):
    return [hit.message.id for hit in parse_log(text, writer).hits]


@pytest.mark.parametrize(("id", "line"), WORDINGS)
def test_a_message_gives_its_id_however_it_was_pasted(id, line):
    assert ids(line) == [id]
    assert ids(line.upper()) == [id]
    assert ids(f"09:00:01 | node0 | \x1b[31m{line}\x1b[0m\r\n") == [id]


@pytest.mark.parametrize(("id", "line"), [pair for pair in WORDINGS if pair[1].startswith("[")])
def test_a_tagged_message_may_wrap_at_any_space(id, line):
    assert ids(line.replace(" ", "\r\n  ")) == [id]


def test_every_message_has_a_wording():
    assert {hit.message for _, line in WORDINGS for hit in parse_log(line).hits} == set(MESSAGES)


def test_every_wording_holds_a_needle_so_that_the_sieve_keeps_it():
    assert [line for _, line in WORDINGS if not any(n in line.lower() for n in NEEDLES)] == []


@pytest.mark.parametrize("line", NEAR_MISSES)
def test_a_near_miss_stays_quiet(line):
    assert ids(line) == []


@pytest.mark.parametrize(
    ("number", "writer", "id", "system"),
    [
        (54, "", "ring-connection-reset", "macos"),
        (104, "", "ring-connection-reset", "linux"),
        (54, "macos", "ring-connection-reset", "macos"),
        (54, "linux", "ring-socket-error", "linux"),
        (104, "macos", "ring-socket-error", "macos"),
        (110, "linux", "ring-peer-unreachable", "linux"),
        (65, "", "ring-peer-unreachable", "macos"),
        (14, "", "ring-efault", ""),
        (140, "", "ring-socket-error", ""),
    ],
)
def test_an_errno_is_read_by_the_os_that_wrote_it(number, writer, id, system):
    (hit,) = parse_log(f"[ring] Receiving from socket 7 failed with errno {number}", writer).hits
    assert (hit.message.id, hit.system) == (id, system)


def test_the_errno_table_agrees_with_this_system():
    system = "macos" if sys.platform == "darwin" else "linux"
    known = {n: name for n in range(200) if (name := errnos.decode(n, system)[0])}
    assert len(known) > 15
    assert known == {number: errno.errorcode[number] for number in known}
