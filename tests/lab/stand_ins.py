"""Putting stand-in commands, and the settings that they read, on a node."""

import json
from dataclasses import asdict
from pathlib import Path

from tests.lab.image import Image, Step
from tests.lab.installed import REPOSITORY, mlx_environment
from tests.lab.machine import Machine


def python39() -> Path:
    return (mlx_environment("python39") / "bin/python").resolve()


def command(image: Image, path: str | Path, module: str) -> Step:
    """The function of its name, in that module of mac/tools."""
    function = Path(path).name.replace("-", "_")
    script = (
        f"#!{python39()} -IS\n"
        "import os, sys\n"
        f"os.environ['LAB_SCRATCH'] = '{image.scratch}'\n"
        f"sys.path.append('{REPOSITORY}')\n"
        f"from tests.lab.mac.tools.{module} import {function}\n"
        f"{function}(sys.argv[1:])\n"
    )
    return ("program", path, script)


def publish(machine: Machine, path: Path, settings: object, **more: object) -> None:
    """In one step, since a command may be reading it."""
    draft = machine.path(path.with_suffix(".draft"))
    draft.write_text(json.dumps({**asdict(settings), **more}, default=str))
    draft.rename(machine.path(path))
