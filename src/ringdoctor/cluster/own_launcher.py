"""This machine's mlx.launch, which decides how a command is taken. It is read, never run."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ringdoctor.errors import InputError
from ringdoctor.node.resolve import resolve

LAUNCHER_NAMES = ("mlx.launch", "mlx._distributed_utils.launch")
# These may stand before it, though the environment that some of them give it cannot be told.
_WRAPPER = re.compile(
    r"(?i:python)[\d.]{0,6}t?|env|nice|nohup|time|caffeinate|stdbuf|uvx?|poetry|pixi|pipx"
    r"|conda|(?:micro)?mamba"
)
# Prints the interpreter, the launcher's source, and what is installed beside MLX.
_ASK = """
import importlib.util, json, os, sys
sys.path[:] = filter(None, sys.path)
for folder in importlib.util.find_spec("mlx").submodule_search_locations:
    path = os.path.join(folder, "_distributed_utils", "launch.py")
    if os.path.isfile(path):
        with open(path, encoding="utf-8") as file:
            print("\\n" + json.dumps([sys.executable, file.read(), os.listdir(folder + "/..")]))
        break
"""
_ASK_TIMEOUT_S = 20


@dataclass(frozen=True)
class OwnLauncher:
    """One that was not found is taken to be like the newest."""

    python: str = ""
    release: str = ""
    # Up to 0.31.2 it looks the command up here, and runs a script with its own interpreter.
    resolves_command: bool = False
    # 0.32.0 takes --python and does nothing with it.
    prefixes_python: bool = True
    has_cuda: bool = False
    # What `env` or `uv run` add to its environment.
    env: dict[str, str] = field(default_factory=dict)


def launcher_position(argv: Sequence[str]) -> int:
    """Of the word that names mlx.launch."""
    if not argv:
        raise InputError("nothing follows `--`: give the mlx.launch command that starts the job")
    names = [os.path.basename(word) for word in argv]
    position = next((at for at, name in enumerate(names) if name in LAUNCHER_NAMES), None)
    if position is not None and (position == 0 or _WRAPPER.fullmatch(names[0])):
        return position
    if argv[0].split()[1:] and "mlx.launch" in argv[0]:
        raise InputError("the command after `--` is one word: give it without quotes around it")
    raise InputError(
        "the command after `--` must be mlx.launch, as in `ringdoctor check -- mlx.launch "
        "--hostfile hosts.json -- python train.py`. For a job that is started in another way, "
        "give its hostfile, with --python and --model"
    )


def own_launcher(words: Sequence[str], cwd: str) -> OwnLauncher:
    """`words` end with the launcher's name."""
    # A wrapper's options are known to end only where a word follows them.
    found = resolve([*words, "--"], cwd, is_python=False, by_mpirun=False)
    if "/" in found.get("subject", "") or found.get("problem") == "no-script":
        raise InputError(f"mlx.launch cannot be started: {found['subject']} is not there to run")
    if found.get("module") == "mlx.launch":
        raise InputError(
            "`python -m mlx.launch` finds no module: use mlx.launch, or "
            "`python -m mlx._distributed_utils.launch`"
        )
    if found.get("script", "").endswith(".py"):
        raise InputError(f"the command after `--` runs {found['script']}, and not mlx.launch")
    env = {name: value for name, value in found["env"].items() if value is not None}
    return replace(_read(found["python"], env) if found.get("python") else OwnLauncher(), env=env)


def _read(python: str, env: dict[str, str]) -> OwnLauncher:
    try:
        answer = subprocess.run(
            [python, "-B", "-c", _ASK],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | env,
            timeout=_ASK_TIMEOUT_S,
        )
        executable, source, installed = json.loads(answer.stdout.strip().rpartition(b"\n")[2])
    except (OSError, subprocess.TimeoutExpired, ValueError):
        return OwnLauncher()
    releases = re.findall(r"(?m)^mlx-(.+)\.dist-info$", "\n".join(installed))
    return OwnLauncher(
        executable,
        "".join(releases[:1]),
        resolves_command="verify_script" in source,
        prefixes_python="[python, *command]" in source,
        has_cuda=any(name.startswith("mlx_cuda") for name in installed),
    )
