"""A command cannot tell that `watch` wraps it: its streams, its signals and its terminal."""

import contextlib
import fcntl
import json
import os
import re
import resource
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios

import psutil
import pytest

from tests.lab.doctor import finish
from tests.lab.waiting import wait_until

WATCH = [sys.executable, "-m", "ringdoctor", "watch"]
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
# Python handles a signal that comes just before a sleep only after that sleep.
IDLE = "while True: time.sleep(0.05)"


def python(program):
    return [sys.executable, "-c", f"import os, signal, sys, time\n{program}"]


@pytest.fixture
def start(tmp_path):
    """Starts a process, and afterwards ends it and all that it started."""
    started = []

    def start_process(argv, **popen):
        options = {**PIPES, "text": True, "start_new_session": True, **popen}
        started.append(subprocess.Popen(argv, cwd=tmp_path, **options))
        return started[-1]

    yield start_process
    for process in started:
        if process.poll() is None:
            for one in [*psutil.Process(process.pid).children(recursive=True), process]:
                with contextlib.suppress(psutil.Error):
                    one.kill()
        process.wait()


class Shell:
    """An interactive bash on a terminal of 80 by 24."""

    def __init__(self, start):
        self.master, self.slave = os.openpty()
        self.resize(80, 24)
        self.unread = ""
        start(
            ["bash", "--norc", "--noprofile", "--noediting", "-i"],
            **dict.fromkeys(PIPES, self.slave),
            env={"PATH": os.environ["PATH"], "PS1": "ready> ", "HISTFILE": "", "TERM": "xterm"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self.expect("ready> ")

    @property
    def modes(self):
        return termios.tcgetattr(self.slave)

    def resize(self, columns, rows):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def run(self, *argv, then=""):
        self.type(f"{shlex.join(argv)} {then}\r")
        self.expect(r"\r\n")

    def expect(self, pattern):
        """What was shown up to the end of the match."""
        while not (found := re.search(pattern, self.unread)):
            assert select.select([self.master], [], [], 60)[0], self.unread
            self.unread += os.read(self.master, 65536).decode()
        shown, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return shown


@pytest.fixture
def shell(start):
    terminal = Shell(start)
    yield terminal
    os.close(terminal.master)
    os.close(terminal.slave)


@pytest.fixture
def script(tmp_path):
    def write(program):
        (tmp_path / "job.py").write_text(f"import os, signal, sys, termios, time\n{program}\n")
        return [sys.executable, "-u", "job.py"]

    return write


def test_every_byte_reaches_a_reader_that_begins_after_the_command_has_ended(start, tmp_path):
    process = start([*WATCH, "--", "sh", "-c", "seq 22000; touch ended"])
    wait_until((tmp_path / "ended").exists, 30)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(4)
    result = finish(process)

    assert result.stdout.startswith("".join(f"{n}\n" for n in range(1, 22001)))
    assert result.status == 0


def test_streams_that_go_to_one_place_keep_their_order(start):
    job = python("for n in range(2000): os.write(1 + n % 2, b'%d\\n' % n)")
    result = finish(start([*WATCH, "--", *job], stderr=subprocess.STDOUT))

    assert result.stdout.split()[:2000] == list(map(str, range(2000)))


def test_the_command_inherits_what_it_would_have_without_watch(start):
    extra, writer = os.pipe()
    job = [
        "bash",
        "-c",
        f"env | sort; trap -p; ulimit -Sn; test -t 1; echo $?; ls /dev/fd/{extra}; echo END",
    ]

    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (300, hard))

    options = {"preexec_fn": prepare, "pass_fds": [extra], "env": {"PATH": os.environ["PATH"]}}
    bare, wrapped = (finish(start(argv, **options)) for argv in (job, [*WATCH, "--", *job]))
    os.close(extra)
    os.close(writer)

    assert "END" in bare.stdout
    assert wrapped.stdout.startswith(bare.stdout)


def test_a_command_that_prints_outlives_a_killed_watch(start):
    process = start([*WATCH, "--", *python("print('a', flush=True); input(); print('b' * 10**6)")])
    assert process.stdout.readline() == "a\n"
    process.kill()
    process.wait()

    assert process.communicate("\n", 60)[0] == "b" * 10**6 + "\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_command_and_sets_the_status(start, number):
    process = start([*WATCH, "--", "sh", "-c", "echo a; exec sleep 600"])
    assert process.stdout.readline() == "a\n"
    process.send_signal(number)

    assert finish(process).status == 128 + number


def test_a_signal_after_an_alarm_and_the_commands_end_keeps_status_1(start):
    hook = "echo alarm; sleep 3"
    process = start([*WATCH, "--on-hang", hook, "--", *python("sys.exit('it broke')")])
    assert "alarm\n" in process.stderr
    process.send_signal(signal.SIGINT)

    assert process.wait(60) == 1


def test_a_failure_after_a_survived_signal_is_reported(start):
    job = python(
        "signal.signal(signal.SIGHUP, lambda *_: (time.sleep(6), sys.exit('it broke')))\n"
        f"print('a', file=sys.stderr)\n{IDLE}"
    )
    process = start([*WATCH, "--json", "--", *job])
    assert process.stderr.readline() == "a\n"
    process.send_signal(signal.SIGHUP)
    result = finish(process)

    assert result.status == 1
    assert result.lead["evidence"][-1]["text"] == "it broke"


def test_a_command_that_cannot_be_run_is_bad_usage(run):
    result = run("watch", "--", "./nothing")

    assert result.status == 2
    assert result.stderr == "ringdoctor: cannot run ./nothing: No such file or directory\n"


def test_the_job_runs_on_with_its_output_when_watch_fails(start):
    broken = (
        "from ringdoctor.commands.watch import Watch; Watch.poll = None\n"
        "from ringdoctor.cli.app import main; main()"
    )
    process = start([*python(broken), "watch", "--", *python("print(input())")])
    assert "the job runs on" in process.stderr.readline()

    assert process.communicate("still here\n", 60)[0].startswith("still here\n")
    assert process.returncode == 3


def test_the_commands_terminal_is_like_ours_and_follows_its_size(shell, script):
    job = script(
        "signal.signal(signal.SIGWINCH, lambda *_: sys.exit(str(tuple(os.get_terminal_size()))))\n"
        "print(tuple(os.get_terminal_size()), termios.tcgetattr(0), flush=True)\n"
        f"{IDLE}"
    )
    shell.run("stty", "erase", "^H", "-echoctl")
    shell.expect("ready> ")
    modes = shell.modes
    shell.run(*WATCH, "--", *job)
    assert shell.expect(r"\n") == f"(80, 24) {modes}\r\n"
    shell.resize(100, 30)

    assert shell.expect(r"\n") == "(100, 30)\r\n"
    shell.expect("ready> ")
    assert shell.modes == modes


@pytest.mark.parametrize("redirection", ["", "< /dev/null", "| cat"])
def test_a_password_prompt_works_and_is_not_echoed(shell, script, redirection):
    job = script("import getpass; print(getpass.getpass('key: ')[::-1])")
    shell.run(*WATCH, "--", *job, then=redirection)
    shell.expect("key: ")
    wait_until(lambda: not shell.modes[3] & termios.ECHO)
    shell.type("abd\x7fc\r")

    assert shell.expect("cba").strip() == "cba"


def test_only_a_stream_that_is_a_terminal_for_watch_is_one_for_the_command(shell, script, tmp_path):
    job = script("print([os.isatty(n) for n in range(3)]); print('note', file=sys.stderr)")
    shell.run(*WATCH, "--", *job, then="> out")

    assert shell.expect("ready> ") == "note\r\nready> "
    assert (tmp_path / "out").read_text().startswith("[True, False, True]\n")


def test_ctrl_z_fg_and_ctrl_c_work_as_without_watch(shell, script):
    job = script("print('pid', os.getpid())\nwhile True: print(input().upper())")
    modes = shell.modes
    shell.run(*WATCH, "--", *job)
    command = psutil.Process(int(shell.expect(r"pid \d+\r").split()[-1]))
    shell.type("\x1a")
    shell.expect(r"(?s)Stopped.*ready> ")
    assert (command.status(), shell.modes) == (psutil.STATUS_STOPPED, modes)
    shell.run("fg")
    wait_until(lambda: shell.modes != modes)
    shell.type("again\r")
    shell.expect("\nagain\r\nAGAIN\r\n")
    shell.type("\x03")
    assert shell.expect("ready> ").count("KeyboardInterrupt") == 1
    shell.run("echo", then="status $?")

    assert shell.expect(r"\n") == "status 130\r\n"
    assert shell.modes == modes


def test_in_the_background_it_leaves_the_keyboard_to_the_shell(shell, script):
    modes = shell.modes
    shell.run(*WATCH, "--", *script("print('asking'); print(input().upper())"), then="&")
    shell.expect("asking\r\n")
    shell.run("echo", then="$((6 * 7))")
    shell.expect("42\r\n")
    assert shell.modes == modes
    shell.run("fg")
    wait_until(lambda: shell.modes != modes)
    shell.type("mine\r")

    assert shell.expect("MINE").count("mine") == 1


def test_a_killed_watch_leaves_the_terminal_usable_and_the_command_printing(
    shell, script, tmp_path
):
    job = script(
        "print('pid', os.getpid())\nwhile not os.path.exists('go'): time.sleep(0.05)\nprint('on')"
    )
    modes = shell.modes
    shell.run(*WATCH, "--", *job)
    command = psutil.Process(int(shell.expect(r"pid \d+\r").split()[-1]))
    wait_until(lambda: shell.modes != modes)
    next(p for p in command.parents() if p.cmdline()[: len(WATCH)] == WATCH).kill()
    shell.expect("ready> ")
    (tmp_path / "go").touch()

    assert shell.expect(r"\n") == "on\r\n"
    assert wait_until(lambda: shell.modes == modes)


def test_a_report_starts_on_a_clean_line_after_a_command_in_raw_mode(shell, script):
    modes = shell.modes
    job = script("import tty; tty.setraw(0); print('50% done', end=''); sys.exit(3)")
    shell.run(*WATCH, "--", *job)
    shown = shell.expect("ready> ")

    assert shown.startswith("50% done\x1b[0m\r")
    assert "status 3" in shown
    assert not re.search(r"(?<!\r)\n", shown)
    assert shell.modes == modes


def test_a_report_is_whole_on_a_descriptor_that_the_job_made_non_blocking(start):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    job = python("print('x' * 300000, file=sys.stderr, end=''); sys.exit(3)")
    process = start([*WATCH, "--json", "--", *job], stdout=writer, stderr=writer)
    os.close(writer)
    with open(reader) as stream:
        printed, report = stream.read().splitlines()

    assert (process.wait(), printed) == (1, "x" * 300000)
    assert json.loads(report)["status"] == "problems"
