"""A secret in any position and form is cut, and what is harmless stays."""

import shlex
import sys

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from ringdoctor.cli.app import app
from ringdoctor.cli.delivery import blank_evidence
from ringdoctor.command_lines.allowed import KNOWN_FLAGS
from ringdoctor.command_lines.arguments import harmless, harmless_joined, harmless_quoted, quoted
from ringdoctor.command_lines.listings import command_of_cmdline, command_of_joined
from ringdoctor.command_lines.logs import harmless_log
from tests.parse.support import seeded

MARKS = ("hush", "73519")
secrets = st.one_of(
    st.sampled_from(["hush", "73519", "-hush", "--hush", "hush=", "hush=hush", "hush.py", "/hush"]),
    st.builds("{}hush{}".format, st.text(max_size=6), st.text(max_size=6)),
    st.sampled_from(["--hush", "--model hush", "-- hush", "python hush", "--env hush=1"]).map(
        "x {} y".format
    ),
).filter(lambda secret: "\0" not in secret)
FORMS = [
    *([flag, "{}"] for flag in ("--access-tokens", "--passwd", "-k", "--prompt", "--on-hang")),
    *(["--secret-id={}"], ["-p{}"], ["--env", "TOKEN={}"], ["--env=TOKEN={}"], ["--mpi-arg", "{}"]),
    *(["--dry", "--pin", "{}"], ["--model", "https://op:{}@h/m"], ["--port", "x{}"]),
    *(['{{"api_key": "{}"}}'], ["-H", "Authorization: Bearer {}"], ["-c", "login('{}')"]),
]
PROGRAMS = [
    "/v/bin/python -u train.py",
    "python3.12 -m mlx_lm.server",
    "python -m mlx_lm generate",
    "mlx.launch -n 2 -- python train.py",
    "ringdoctor watch --hosts a,b -- env MLX_RANK=0 uv run mlx.launch train.py",
    "/Applications/EXO.app/exo/exo",
    "curl",
]
fillers = st.lists(st.sampled_from([["--seed", "1"], ["--pipeline"], ["--model", "m"], ["x"]]))


@st.composite
def commands(draw):
    argv = draw(st.sampled_from(PROGRAMS)).split()
    for _ in range(draw(st.integers(1, 3))):
        secret = draw(secrets)
        # Alone, a word such as `--hush` is a flag's name.
        forms = FORMS if secret.lstrip().startswith("-") else [*FORMS, ["{}"]]
        argv += [word for filler in draw(fillers) for word in filler]
        argv += [word.format(secret) for word in draw(st.sampled_from(forms))]
    return argv


@seeded(300)
@given(commands())
def test_a_secret_is_cut_however_the_command_reaches_us(argv):
    shown = [
        command_of_cmdline("\0".join([*argv, ""])),
        command_of_joined(" ".join(argv)),
        harmless_quoted(shlex.join(argv)),
        harmless_log(f"\x1b[32m[INFO] Running ./{shlex.join(argv)} \x1b[0m\n")
        if "\x1b" not in "".join(argv)
        else "",
    ]
    assert [text for text in shown for mark in MARKS if mark in text] == []
    assert all(text.startswith(argv[0]) for text in shown[:3])


@seeded(200)
@given(commands(), st.integers(0, 60))
def test_the_mark_of_a_runner_survives_any_arguments(argv, padding):
    argv = [*argv, *["--seed", "1"] * padding, "--multiprocessing-fork"]
    assert command_of_cmdline("\0".join(argv)).endswith(" --multiprocessing-fork")
    assert command_of_joined(" ".join(argv)).endswith(" --multiprocessing-fork")


@pytest.mark.parametrize(
    "command",
    [
        "ringdoctor check 'my hosts.json' -F ssh/config --env MLX_METAL_FAST_SYNCH=1 --only mtu -v",
        "ringdoctor diagnose 812 813 --hosts op@a,fe80::1%en0 --stall-seconds=2.5",
        "ringdoctor explain - rank0.log",
        "ringdoctor watch -- nice -n 19 mlx.launch -n 2 -p 5000 -- python -u train.py --iters 9",
        "ringdoctor watch --yes -- uv run mlx_lm.lora --train --model org/m --learning-rate 1e-5",
        "/opt/python@3.12/bin/python -m mlx_lm server --host 0.0.0.0 --port 8080",
    ],
)
def test_a_harmless_command_can_be_run_again(command):
    assert harmless_quoted(command) == command


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("mlx_lm.generate -p 1234 --temp 0.7", "mlx_lm.generate -p … --temp 0.7"),
        ("curl --data hush --port 1", "curl --data … --port …"),
        ("ringdoctor watch -- sh -c 'a hush'", "ringdoctor watch -- sh -c …"),
        ("ringdoctor check -- a.py hush", "ringdoctor check -- a.py …"),
        ("ringdoctor watch login hush", "ringdoctor watch login …"),
        ("sshpass -p hush /v/python a.py hush", "sshpass -p … /v/python a.py …"),
        ("python -c hush hush ringdoctor-agent", "python -c … … ringdoctor-agent"),
        ("python a.py --pin 1234 --model m", "python a.py --pin … --model m"),
        ("mlx.launch --env A=hush --env aHVzaA== a.py", "mlx.launch --env A=… --env … a.py"),
    ],
)
def test_what_is_not_known_is_cut(command, shown):
    assert quoted(harmless(shlex.split(command))) == shown


def test_a_program_is_still_named_when_its_path_has_spaces():
    assert harmless_joined("/Apps/EXO 2.app/exo/exo -v") == "/Apps/EXO 2.app/exo/exo -v"
    assert harmless_joined("/Apps/EXO copy 2.app/exo/exo -v") == "/Apps/EXO … …/exo -v"


@seeded(200)
@given(st.lists(st.text(max_size=8) | st.sampled_from(sorted(KNOWN_FLAGS) + PROGRAMS), max_size=8))
def test_any_words_are_kept_or_cut_one_for_one(argv):
    for word, kept in zip(argv, harmless(argv), strict=True):
        start, _, end = kept.partition("…")
        assert word.startswith(start) and word.endswith(end)


def test_every_option_of_ours_is_listed():
    commands = typer.main.get_command(app).commands.values()
    names = {n for c in commands for p in c.params for n in (*p.opts, *p.secondary_opts)}
    assert {name for name in names if name.startswith("--")} <= KNOWN_FLAGS


def test_the_invocation_leaves_out_our_outputs_and_not_the_jobs(monkeypatch):
    line = "x watch --save 'a b' --on-hang 'hush --json' --report=r.md --json -- a.py --json"
    monkeypatch.setattr(sys, "argv", shlex.split(line))
    assert blank_evidence("watch").invocation == "ringdoctor watch --on-hang … -- a.py --json"
