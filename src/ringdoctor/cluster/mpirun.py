"""Where an mpirun command line would put its ranks."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, groupby, islice, zip_longest
from typing import NamedTuple

from ringdoctor.cluster.hostfile_text import read_text
from ringdoctor.cluster.model import LOOPBACK
from ringdoctor.cluster.mpi_hostfile import of_slots, parse_mpi_hostfile
from ringdoctor.errors import InputError
from ringdoctor.limits import MAX_RANKS

MPIRUN = re.compile(r"(?:mpirun|mpiexec)(?:\.openmpi)?|prterun|orterun")
# mpirun takes a long option after one dash or two. Any that is not here takes one value.
_TWO_VALUES = re.compile("g?(?:prte|pmix|o)?mca")
_NO_VALUE = re.compile(
    r"[qvdhV]|quiet|verbose|help|version|xml|allow-run-as-root|use-hwthread-cpus|noprefix|pernode"
    r"|(?:no-?)?oversubscribe|no-?local|by(?:node|slot|core)|bind-to-\w+|(?:tag|timestamp)-output"
    r"|merge-stderr-to-stdout|(?:display|debug|do-not|enable|disable)-[\w-]+|continuous"
    r"|report-(?:bindings|state-on-timeout|child-jobs-separately)|get-stack-traces|s|show-progress"
    r"|preload-binary|leave-session-attached|set-cwd-to-session-dir|fwd-mpirun-port|novm"
)
_ALIASES = {"H": "host", "machinefile": "hostfile", "default-hostfile": "hostfile"}
_ALIASES |= {"c": "n", "np": "n", "npernode": "N", "mapby": "map-by"}
# These place the ranks or shape their output, which a probe has to do in its own way.
_OURS = re.compile(
    "[nNx]|host|hostfile|(?:map|rank)-by|by(?:node|slot|core)|pernode|no-?local|rankfile|stdin|xml"
    "|output(?:-filename)?|(?:tag|timestamp)-output|merge-stderr-to-stdout"
)

Options = dict[str, list[str]]


class PassedOn(NamedTuple):
    """What our own ranks take over from the user's mpirun options."""

    options: list[str]
    # The values of `-x`, which are not among the options.
    exports: list[str]


def mpirun_hosts(arguments: Sequence[str], cwd: str, given: Sequence[str] = ()) -> list[str]:
    """The host of each rank. `given` are the slots of a hostfile that mlx.launch would add."""
    programs = [_options(words) for words in _programs(arguments)]
    free = list(given) or _slots(programs[0], cwd)
    hosts: list[str] = []
    for options in programs:
        # A later program with no hosts of its own takes the slots that are left.
        slots = (_slots(options, cwd) if hosts else []) or free or hosts or [LOOPBACK]
        placed = _placed(slots, options)
        free = list((Counter(free) - Counter(placed)).elements())
        hosts += placed
    return hosts


def mpirun_envs(arguments: Sequence[str]) -> tuple[str, ...]:
    """`-x NAME` alone passes on a value that is not on the line."""
    exported = (pair for words in _programs(arguments) for pair in _options(words).get("x", ()))
    return tuple(dict.fromkeys(pair for pair in exported if "=" in pair))


def passed_on(arguments: Sequence[str]) -> PassedOn:
    options = list(_each_option(arguments))
    kept = [word for name, _, words in options if not _OURS.fullmatch(name) for word in words]
    return PassedOn(kept, [value for name, value, _ in options if name == "x"])


def _programs(arguments: Sequence[str]) -> list[list[str]]:
    """A lone colon parts the programs of one job."""
    parts = groupby(arguments, lambda word: word == ":")
    return [list(words) for is_colon, words in parts if not is_colon] or [[]]


def _each_option(arguments: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Its name, its value and its words. They end at the program, whose own may be named alike."""
    words = iter(arguments)
    for word in words:
        if word == "--" or not word.startswith("-"):
            return
        name, joined, value = word.lstrip("-").partition("=")
        values = [] if joined else list(islice(words, _value_count(name)))
        yield _ALIASES.get(name, name), value or " ".join(values), [word, *values]


def _value_count(option: str) -> int:
    if _NO_VALUE.fullmatch(option):
        return 0
    return 2 if _TWO_VALUES.fullmatch(option) else 1


def _options(arguments: Sequence[str]) -> Options:
    options: Options = {}
    for name, value, _ in _each_option(arguments):
        options.setdefault(name, []).append(value)
    return options


def _slots(options: Options, cwd: str) -> list[str]:
    """With both, --host picks from the hostfile."""
    listed = []
    if hostfiles := options.get("hostfile"):
        path = regular_file(cwd, hostfiles[-1])
        listed = parse_mpi_hostfile(read_text(path), path)["hosts"]
    in_file = Counter(entry["ssh"] for entry in listed)
    named: Counter[str] = Counter()
    for entry in (entry for value in options.get("host", ()) for entry in value.split(",")):
        counted = re.fullmatch(r"([^:]+):([0-9]{1,9})", entry)
        host = counted[1] if counted else entry
        named[host] += int(counted[2]) if counted else in_file[host] or 1
    return [entry["ssh"] for entry in of_slots(named or in_file, "mpirun's --host")["hosts"]]


def _placed(slots: list[str], options: Options) -> list[str]:
    counts = Counter(slots)
    mapping = "".join(options.get("map-by", ())).lower()
    per_node = re.match(r"ppr:(\d+):node", mapping)
    if each := _count(per_node.groups() if per_node else options.get("N", ())):
        counts = Counter(dict.fromkeys(counts, each))
    elif "pernode" in options:
        counts = Counter(dict.fromkeys(counts, 1))
    order = list(islice(counts.elements(), MAX_RANKS + 1))
    size = _count(options.get("n", ())) or len(order)
    if mapping.startswith("node") or "bynode" in options:
        turns = zip_longest(*([host] * count for host, count in Counter(order).items()))
        return list(islice(chain(filter(None, chain(*turns)), cycle(counts)), size))
    # Releases differ on where they put the ranks beyond the slots, so for those it is a guess.
    return list(Counter(islice(chain(order, cycle(counts)), size)).elements())


def _count(values: Sequence[str]) -> int:
    """The last one given, or 0 if there is none."""
    value = values[-1] if values else "0"
    if not re.fullmatch("[0-9]{1,9}", value) or int(value) > MAX_RANKS:
        raise InputError(f"mpirun's arguments: {value[:40]!r} is no count up to {MAX_RANKS:,}")
    return int(value)


def regular_file(cwd: str, name: str) -> str:
    """Reading a pipe, as `<(…)` gives, would take its content from the launcher."""
    path = os.path.join(cwd, name)
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"the hostfile {path} is not a regular file")
    return path
