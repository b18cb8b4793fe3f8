"""Installed outside the checkout, the package still has its node programs and its style sheet."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*argv, cwd):
    done = subprocess.run(
        list(map(str, argv)), cwd=cwd, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", "--wheel", cwd=source)
    return f"{next(source.glob('dist/*.whl'))}[cpu]"


def as_git_url(source):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "commit",
        "-m.",
        cwd=source,
    )
    # pip 23 takes no URL without a host.
    return f"ringdoctor[cpu] @ git+file://localhost{source}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_check_runs_from_a_fresh_install(tmp_path, package):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(tmp_path / "venv/bin/pip", "install", "--quiet", package(source), cwd=tmp_path)
    shutil.rmtree(source)
    options = ("--json", "--report", "check.html", "--starting-port", 29320)
    report = json.loads(run(tmp_path / "venv/bin/ringdoctor", "check", *options, cwd=tmp_path))

    assert report["fabrics"][0]["all_sum"]["ok"]
    assert "<style>" in (tmp_path / "check.html").read_text()
