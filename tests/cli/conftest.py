import subprocess
import sys

import pytest

from tests.lab.doctor import finish


@pytest.fixture
def run(tmp_path):
    """Runs ringdoctor on this machine, in a directory of the test's own."""

    def ringdoctor(*arguments, stdin=None, **popen):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = [sys.executable, "-m", "ringdoctor", *map(str, arguments)]
        return finish(subprocess.Popen(argv, cwd=tmp_path, text=True, **pipes, **popen), stdin)

    return ringdoctor


@pytest.fixture
def explain(run, tmp_path):
    """Takes each file's name and text."""

    def explain_files(files, *more):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return run("explain", "--json", *files, *more)

    return explain_files
