"""Putting a folder first on the PYTHONPATH that mlx.launch or mpirun gives every rank.

Nothing else of the command changes. A shell before the rank's program would be simpler, but
macOS's would drop the DYLD_ variables.
"""

import os
import shlex
from collections.abc import Sequence

from ringdoctor.cluster.model import Cluster
from ringdoctor.cluster.mpirun import MPIRUN, passed_on
from ringdoctor.cluster.own_launcher import LAUNCHER_NAMES

NAME = "PYTHONPATH"


def launcher_at(argv: Sequence[str]) -> int:
    names = enumerate(map(os.path.basename, argv))
    return next(at for at, name in names if name in LAUNCHER_NAMES or MPIRUN.fullmatch(name))


def path_of_launcher(argv: Sequence[str], inherited: str) -> str:
    """Its own, which `env PYTHONPATH=... mlx.launch` changes."""
    given = [w for w in argv[: launcher_at(argv)] if w.startswith(f"{NAME}=")]
    return given[-1].partition("=")[2] if given else inherited


def path_given(argv: Sequence[str], cluster: Cluster, own: str) -> str | None:
    """By the hostfile or a flag. A bare name is empty, but mpirun passes its `own` value on."""
    at = launcher_at(argv)
    words = argv[at + 1 :] if _is_mpirun(argv[at]) else cluster.mpi_arguments
    pairs = (*cluster.envs, *passed_on(words).exports)
    given = [pair for pair in pairs if pair.partition("=")[0] == NAME]
    if not given:
        return None
    return own if given[-1] == NAME and cluster.backend == "mpi" else given[-1].partition("=")[2]


def with_path(argv: Sequence[str], path: str) -> list[str]:
    """The last value counts, so the user's own are replaced too."""
    at, pair = launcher_at(argv), f"{NAME}={path}"
    words = list(argv[at + 1 :])
    if _is_mpirun(argv[at]):
        flag, end = "-x", _end_of_exports(words)
    else:
        flag, end = "--env", words.index("--") if "--" in words else len(words)
    own = _replaced(words[:end], flag, pair)
    added = [] if {pair, f"{flag}={pair}"} & set(own) else [flag, pair]
    return [*argv[: at + 1], *added, *own, *words[end:]]


def _is_mpirun(word: str) -> bool:
    return os.path.basename(word) not in LAUNCHER_NAMES


def _end_of_exports(words: Sequence[str]) -> int:
    """Just past mpirun's last -x. The program after it may have a -x of its own."""
    exports = passed_on(words).exports
    return next(end for end in range(len(words) + 1) if passed_on(words[:end]).exports == exports)


def _replaced(words: Sequence[str], flag: str, pair: str) -> list[str]:
    result = []
    for before, word in zip(["", *words], words, strict=False):
        option, prefix, value = before, "", word
        if word.startswith("-") and before != "--mpi-arg" and "=" in word:
            option, _, value = word.partition("=")
            prefix = f"{option}="
        if option == flag and value.partition("=")[0] == NAME:
            value = pair
        elif option == "--mpi-arg" and NAME in value:
            value = shlex.join(_replaced(shlex.split(value), "-x", pair))
        result.append(prefix + value)
    return result
