"""What scripts/install-lab provides, and whether the lab can run here."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.lab.machine import SYSTEM_PATH, UNSHARE

REPOSITORY = Path(__file__).resolve().parents[2]
CONTROLLER_BIN = Path(sys.executable).parent
_TOOLS = ("unshare", "nsenter", "ip", "tc", "nft", "sshd", "ssh", "ssh-keygen", "strace")


def mlx_environment(release: str) -> Path:
    return REPOSITORY / ".lab" / f"mlx-{release}"


def is_installed(release: str) -> bool:
    return (mlx_environment(release) / "installed").exists()


def system_tool(name: str) -> str | None:
    return shutil.which(name, path=SYSTEM_PATH)


@cache
def lab_unavailable() -> str | None:
    if sys.platform != "linux":
        return "the lab needs Linux namespaces"
    if os.geteuid():
        return "the lab needs root"
    if missing := [tool for tool in _TOOLS if not system_tool(tool)]:
        return f"the lab needs {', '.join(missing)}: run scripts/install-lab"
    if not is_installed("newest"):
        return "the lab needs its MLX releases: run scripts/install-lab"
    script = "ip link add type bridge && ip link add type veth && nft add table ip lab"
    trial = subprocess.run(
        [*UNSHARE, "sh", "-c", script], capture_output=True, text=True, env={"PATH": SYSTEM_PATH}
    )
    return f"the lab cannot make a network: {trial.stderr.strip()}" if trial.returncode else None
