"""Real mlx_lm.lora in real tmux, with and without `watch`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.lab.installed import REPOSITORY, is_installed, mlx_environment
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.skipif(
    not (is_installed("lm") and shutil.which("tmux")),
    reason="needs tmux, and scripts/install-lab --with-mlx-lm",
)

BIN = mlx_environment("lm") / "bin"
LORA = [BIN / "mlx_lm.lora", "--train", "--model", "model", "--data", "data", "--num-layers", "1"]
LORA += ["--iters", "10", "--steps-per-report", "5"]
# Tokens per second after the arrow, and the seconds that validation took.
SPEEDS = re.compile(r"(?<=[▼▲])((?:\x1b\[[\d;]*m| )+)[\d,]+|\d+\.\d\ds")


def screen_after(argv, directory):
    """With its colours."""
    # A socket's path has to be short.
    with TemporaryDirectory(dir="/tmp") as private:
        tmux = ["tmux", "-u", "-f", os.devnull, "-S", Path(private, "socket")]
        shell = ["sh", "-c", '"$@"; echo "status $?"; read line', "sh", *argv]
        env = {**os.environ, "HF_HUB_OFFLINE": "1"}
        new = [*tmux, "new-session", "-d", "-x", "80", "-y", "60", *shell]
        subprocess.run(new, cwd=directory, env=env, check=True)

        def finished():
            screen = subprocess.check_output([*tmux, "capture-pane", "-pe"], text=True)
            return "status " in screen and screen

        try:
            return SPEEDS.sub(lambda m: (m[1] or "").replace(" ", ""), wait_until(finished, 200))
        finally:
            subprocess.run([*tmux, "kill-server"], check=True)


@pytest.mark.timeout(480)
def test_lora_looks_the_same_at_80_columns(tmp_path):
    subprocess.run(
        [BIN / "python", REPOSITORY / "tests/lab/tiny_model.py"], cwd=tmp_path, check=True
    )
    bare, _, status = screen_after(LORA, tmp_path).partition("status ")
    watched = screen_after([sys.executable, "-m", "ringdoctor", "watch", "--", *LORA], tmp_path)

    assert status.startswith("0")
    assert "─" * 78 in bare
    assert "100%" in bare
    lines = bare.split("\n")[:-1]
    assert watched.split("\n")[: len(lines)] == lines
    assert "status 0" in watched
