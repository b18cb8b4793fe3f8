"""URLs, and the command lines that an earlier release stored."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringdoctor.evidence import Capture, Evidence
from ringdoctor.redact import redact
from tests.parse.support import seeded
from tests.redact.helpers import leaked, redacted


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("(https://a.corp.io:8/m?k=1#x).", "(https://host-0.domain-0:8/path-1?query-1)."),
        ("https://huggingface.co/org/m?token=x", "https://huggingface.co/org/m?query-1"),
        ("https://hooks.corp.io/T1/hush, x", "https://host-0.domain-0/path-1, x"),
        ("file:///Users/renee/a", "file:///Users/user-0/a"),
        ("http://localhost:8080/v1 file:///tmp/a", "http://localhost:8080/v1 file:///tmp/a"),
        (
            "s3://models.corp.io models.corp.io models",
            "s3://host-0.domain-0 host-0.domain-0 models",
        ),
        ("x://a:b@[::1]?c x://a:d@[::1]?c", "x://login-1@[::1]?query-1 x://login-2@[::1]?query-1"),
    ],
)
def test_a_url_keeps_its_shape(text, shown):
    assert redacted(text) == shown


marked = st.builds("hush{}hush".format, st.text("aZ9-._~%!$&'()*+,;=:", max_size=5))


@seeded(300)
@given(
    login=st.one_of(
        st.just(""),
        st.builds("{}@".format, marked),
        st.builds("hush:hush{}hush@".format, st.sampled_from("/?#@")),
    ),
    host=st.sampled_from(
        ["hush", "hush.example.org:8443", "a.hush.io", "10.1.2.3", "[fd00::1]:80", "github.com"]
    ),
    ending=st.one_of(st.just(""), st.builds("{}{}".format, st.sampled_from("?#"), marked)),
    around=st.sampled_from(["{}", "GET '{}' failed", "{0},{0}", "https://github.com/{}"]),
    source=st.sampled_from(["file", "mlx", "ps-threads"]),
    escaped=st.booleans(),
)
def test_nothing_private_is_left_of_a_url(login, host, ending, around, source, escaped):
    path = "org/model" if host == "github.com" else "hook/hush"
    text = json.dumps([around.format(f"https://{login}{host}/{path}{ending}"), "after"])
    url, after = json.loads(redacted(text.replace("/", "\\/") if escaped else text, source))
    assert (
        "hush" not in url and ("/org/model" in url) == (host == "github.com") and after == "after"
    )


@pytest.mark.parametrize(
    "piece",
    [
        "://",
        "://a:",
        "a:",
        "@",
        "?",
        "[INFO] Running ",
        "\x1b[32m[INFO] Running ",
        "[WARN] '",
        "TimeoutExpired: Command '",
    ],
)
def test_a_long_run_of_one_piece_is_got_through(piece):
    assert redacted(f"://{piece * 50_000}\nhttp://localhost?hush").count("hush") == 0


def test_commands_that_an_earlier_release_stored_are_cut():
    command = "python a.py --passwd hush --password … hush --multiprocessing-fork"
    evidence = Evidence(
        "watch",
        "ringdoctor watch -- sh -c 'login hush' --password … hush'",
        captures=[
            Capture("", "proc", files={"/proc/7/cmdline": command}),
            Capture("", "ps", text=f"  7  1 00:05 {command}"),
            Capture("", "ps", text="unparsed hush"),
            Capture("", "py-spy", text='    login("hush")\nThread 7 (idle)\n    f (a.py:1)'),
            Capture("", "file", text=f"\x1b[32m[INFO] Running {command} \x1b[0m"),
        ],
    )
    shared = redact(evidence)
    assert leaked(shared, ["hush"]) == []
    assert shared.captures[1].text == "  7  1 00:05 python a.py --passwd … --multiprocessing-fork"
    assert shared.captures[3].text == "Thread 7 (idle)\n    f (a.py:1)"


def test_the_python_lines_of_pystack_stay():
    text = 'Traceback for thread 7 [] (most recent call last):\n    (Python) File "a.py", line 1'
    assert redacted(text, "py-spy") == text
