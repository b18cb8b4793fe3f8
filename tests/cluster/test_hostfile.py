import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringdoctor import limits
from ringdoctor.cluster.hostfile import (
    LaunchFlags,
    cluster_of_hosts,
    decode_document,
    parse_cluster,
    read_document,
)
from ringdoctor.errors import InputError
from ringdoctor.inputs.reading import read_input
from tests.parse.support import seeded, seen_as

EXAMPLES = Path(__file__).parents[2] / "examples" / "hostfiles"
EXPECTED = {
    "ring.json": {
        "backend": "ring",
        "members": [{"host": f"studio{n + 1}", "ports": [[32323 + n]]} for n in range(4)],
    },
    "ring-with-envs.json": {
        "envs": ["MLX_MAX_OPS_PER_BUFFER=40"],
        "members": [
            {"host": "admin@mini1.local", "ports": [[32323], [32324]]},
            {"addresses": ["10.30.0.2", "10.30.1.2"], "ports": [[32325], [32326]]},
        ],
    },
    "jaccl.json": {
        "is_jaccl": True,
        "coordinator_port": 32323,
        "members": [{"rdma": [[], ["rdma_en2"], ["rdma_en3"]]}, {"addresses": []}, {}],
    },
    "jaccl-ring.json": {
        "backend": "jaccl-ring",
        "members": [{"rdma": [[], ["rdma_en2", "rdma_en3"], [], ["rdma_en4", "rdma_en5"]]}]
        + [{}] * 3,
    },
    "nccl.json": {"backend": "nccl", "coordinator_port": 12345, "hosts": ["gpu1", "gpu2"]},
    "runtime.json": {
        "members": [{"host": "10.20.0.1"}, {"host": "10.20.0.2", "ports": [[32325], [32326]]}]
    },
    "runtime-flat.json": {"members": [{"addresses": [f"10.20.0.{n}"]} for n in (1, 2, 3)]},
    "exo-rank0.json": {
        "hosts": ["127.0.0.1", "10.20.0.2", "10.20.0.4"],
        "members": [{"addresses": [], "ports": [[50500]]}] * 3,
    },
}
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n"),
    "colour": lambda text: text.replace(' "', ' \x1b[1;34m"').replace(",", "\x1b[0m,"),
    "code fence": lambda text: f"```json\n{text}```\n",
    "zsh": lambda text: f"op@studio1 my jobs % cat hosts.json\n{text}op@studio1 my jobs % ",
    "bash": lambda text: f"(mlx) [op@gpu1 ~]$ cat hosts.json\n{text}",
    "quoted": lambda text: "".join(f"> {line}\n" for line in text.splitlines()),
    "numbered": lambda text: "".join(f"{n:6}\t{s}\n" for n, s in enumerate(text.splitlines())),
    "timed": lambda text: "".join(f"2026-03-02T09:00:00.12Z {s}\n" for s in text.splitlines()),
}
HOST = '{"ssh": "a", "ips": ["10.0.0.1"]}'
MISTAKES = {
    f"[{HOST},]": "line 1, .*comma",
    f"\n\n[{HOST} {HOST}]": "line 3, column 36",
    f"[{HOST}": "the end of the file",
    f"[{HOST}, // spare\n{HOST}]": "no comments",
    f"[{HOST}]".replace('"', "'"): "double quotes",
    "[{\u201cssh\u201d: \u201ca\u201d}]": "curly quotes",
    f"[\xa0{HOST}]": "no-break spaces",
    '[{"SSH": "a"}]': 'reads only "ssh"',
    '[{"ssh": "a", "IPs": []}]': 'reads only "ips"',
    f'{{"backend": "Ring", "hosts": [{HOST}]}}': "'Ring' is not one of ring",
    '[{"ssh": "a", "ips": "10.0.0.1"}]': r"\[0\]\.ips",
    '[{"ips": ["10.0.0.1"]}]': "missing required field `ssh`",
    '{"hosts": []}': "lists no hosts",
    '["10.0.0.1:1", "10.0.0.2"]': "rank 1: .* is not address:port",
    '["10.0.0.1:1", "10.0.0.2:65536"]': "not address:port",
    '["10.0.0.1:1", "10.0.0.2:0"]': "port 0",
    '[["10.0.0.1:1"], []]': "rank 1: no address",
    " \n": "is empty",
}
HOSTILE_NAMES = [
    *("-oProxyCommand=x", "op@-x", "-op@a", "", "a b", "a\nb", "a\x1b[0m", "~a", "a/b"),
    *(f"a{character}b" for character in ";|&$`'\"<>(){}*?!\\#="),
]


def cluster_of(document, **flags):
    return parse_cluster(document, "hosts.json", LaunchFlags(**flags))


def read_cluster(path):
    return cluster_of(read_document(str(path)))


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.name)
def test_an_example_gives_its_cluster(path):
    assert seen_as(read_cluster(path), EXPECTED[path.name]) == EXPECTED[path.name]


@pytest.mark.parametrize("way", SAVED_AS)
def test_how_a_file_was_saved_or_pasted_changes_nothing(way, tmp_path):
    path = tmp_path / "hosts.json"
    for example in EXAMPLES.glob("*.json"):
        path.write_bytes(example.read_bytes())
        wanted = read_cluster(path), read_input(str(path))
        path.write_bytes(SAVED_AS[way](example.read_text()).encode())
        assert (read_cluster(path), read_input(str(path))) == wanted, example.name


@pytest.mark.parametrize("read", [read_cluster, lambda path: read_input(str(path))])
@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_is_named(text, read, tmp_path):
    path = tmp_path / "hosts.json"
    path.write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=MISTAKES[text]):
        read(path)


def test_a_file_saved_as_utf_16_is_named_so(tmp_path):
    (tmp_path / "hosts.json").write_text(f"[{HOST}]", encoding="utf-16")
    with pytest.raises(InputError, match="UTF-16"):
        read_cluster(tmp_path / "hosts.json")


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_a_name_that_could_become_an_option_or_a_command_is_refused(name):
    for document in (
        [{"ssh": name}],
        [{"ssh": "a", "ips": [name]}],
        [{"ssh": "a", "rdma": [name]}],
        [f"{name}:1"],
    ):
        with pytest.raises(InputError, match="rank 0"):
            cluster_of(document)
    with pytest.raises(InputError, match="--hosts, rank 1"):
        cluster_of_hosts(f"a,{name}", LaunchFlags())


def test_a_host_has_an_address_only_if_it_is_given_as_one():
    members = cluster_of_hosts("10.0.0.1, op@10.0.0.2,b", LaunchFlags()).members
    assert [member.addresses for member in members] == [("10.0.0.1",), (), ()]


def test_the_backend_comes_from_the_flag_then_the_file_then_the_devices():
    hosts = [{"ssh": "a", "rdma": [None, "rdma_en2"]}, {"ssh": "b"}]
    assert cluster_of({"backend": "mpi", "hosts": hosts}, backend="ring").backend == "ring"
    assert cluster_of({"backend": "mpi", "hosts": hosts}).backend == "mpi"
    assert cluster_of({"backend": None, "hosts": hosts}).backend == "jaccl"


@pytest.mark.parametrize(
    ("limit", "read"),
    [
        (limits.MAX_RANKS, lambda n: cluster_of([{"ssh": "a"}] * n)),
        (limits.MAX_RANKS, lambda n: cluster_of(["a:1"] * n)),
        (limits.MAX_RANKS, lambda n: cluster_of_hosts(",".join("a" * n), LaunchFlags())),
        (limits.MAX_CONNECTIONS_PER_RANK, lambda n: cluster_of([["a:1"] * n])),
        (limits.MAX_CONNECTIONS_PER_RANK, lambda n: cluster_of([{"ssh": "a", "ips": ["a"] * n}])),
        (
            limits.MAX_CONNECTIONS_PER_RANK,
            lambda n: cluster_of([{"ssh": "a"}], connections_per_ip=n),
        ),
        (limits.MAX_JSON_DEPTH, lambda n: decode_document("[" * n + '"[[["' + "]" * n, "")),
        (65535, lambda n: cluster_of([{"ssh": "a"}], starting_port=n)),
    ],
)
def test_a_limit_is_allowed_and_one_more_is_not(limit, read):
    assert read(limit)
    with pytest.raises(InputError, match=f"{limit:,}|{limit + 1}"):
        read(limit + 1)


@pytest.mark.parametrize("read", [read_cluster, lambda path: read_input(str(path))])
def test_a_hostfile_may_fill_its_limit_and_no_more(read, tmp_path):
    path = tmp_path / "hosts.json"
    path.write_text(f"[{HOST}]".ljust(limits.MAX_HOSTFILE_BYTES))
    assert read(path)
    path.write_text(f"[{HOST}]".ljust(limits.MAX_HOSTFILE_BYTES + 1))
    with pytest.raises(InputError, match="limit of 4 MiB"):
        read(path)


@pytest.mark.timeout(30)
@pytest.mark.parametrize("unit", ["[", '"\\', "9", "> ", "$ ", '{"a":'])
def test_a_long_run_is_refused_in_linear_time(unit):
    with pytest.raises(InputError):
        cluster_of(decode_document("[" + unit * 200_000, "hosts.json"))


@seeded()
@given(
    st.lists(st.lists(st.ip_addresses(v=4).map(str), min_size=1, max_size=3), min_size=1),
    st.integers(1, 60000),
    st.integers(1, 4),
)
def test_ports_count_up_over_hosts_addresses_and_connections(addresses, first, connections):
    text = json.dumps([{"ssh": f"n{rank}", "ips": ips} for rank, ips in enumerate(addresses)])
    flags = {"starting_port": first, "connections_per_ip": connections}
    members = cluster_of(decode_document(text, ""), **flags).members
    assert [list(member.addresses) for member in members] == addresses
    ports = [port for member in members for group in member.ports for port in group]
    assert ports == list(range(first, first + sum(map(len, addresses)) * connections))


DOCUMENTS = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from(["a", "a:1", "0.0.0.0:0", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["ssh", "ips", "rdma", "hosts", "envs"]), inner)
    ),
    max_leaves=8,
)
DAMAGED = st.builds(
    lambda text, at, splinter: text[: at % len(text)] + splinter + text[at % len(text) + 1 :],
    st.sampled_from([path.read_text() for path in sorted(EXAMPLES.glob("*.json"))]),
    st.integers(0, 999),
    st.text(max_size=3) | st.just("\\ud800"),
)


@seeded(200)
@given(DOCUMENTS.map(json.dumps) | DAMAGED | st.text())
def test_any_text_gives_a_cluster_or_a_message_that_names_the_file(text):
    try:
        outcome = cluster_of(decode_document(text, "hosts.json")).origin
    except InputError as error:
        outcome = str(error)
    assert outcome.startswith("hosts.json")
