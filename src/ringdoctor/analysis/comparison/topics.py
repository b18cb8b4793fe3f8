"""What is compared of each node. A reader gives None where its run did not examine the topic."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ringdoctor.analysis.comparison.pairing import Weight
from ringdoctor.environment import TUNING, assignments
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.links import UNTRIED
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.parse.interfaces import LOOPBACK_KIND, WIFI, Interface
from ringdoctor.sources.job import PACKAGES
from ringdoctor.sources.network import ROUTE, THUNDERBOLT_PORTS
from ringdoctor.text import byte_size, link_speed

# Values by what they are. One that is empty is unknown.
Values = Mapping[str, str]
_HASH_LENGTH = 12
# With MLX's own family, these decide what a rank computes.
_CENTRAL_PACKAGES = ("python", "exo", "transformers", "tokenizers", "numpy")


class Topic(NamedTuple):
    # As in "only the newer bundle has ...".
    name: str
    weight: Weight
    read: Callable[[Facts, NodeFacts], Values | None]
    # What stands for a value that one run lacks. If empty, that run did not look for it.
    absent: str = ""
    # Whether redaction alters its values.
    is_private: bool = False


def _system(_: Facts, node: NodeFacts) -> Values:
    memory = node.memory
    values = {
        "OS": node.os_version,
        # Linux's total moves a little from boot to boot.
        "memory": f"{memory.total_bytes / 2**30:.0f} GiB" if memory else "",
        "hardware": node.hardware if memory else "",
    }
    if memory and node.platform.has_metal:
        limit = memory.wired_limit_bytes
        values["GPU wired limit"] = byte_size(limit) if limit else "default"
    return values


def _mlx(_: Facts, node: NodeFacts) -> Values:
    return {
        "MLX": node.mlx_version or ("none" if node.mlx else ""),
        "libmlx": node.mlx.sha256[:_HASH_LENGTH] if node.mlx else "",
    }


def _interpreter(_: Facts, node: NodeFacts) -> Values | None:
    return {"interpreter": node.mlx.python} if node.mlx else None


def _packages(_: Facts, node: NodeFacts) -> Values | None:
    listed = {found.name: found.version for found in node.mlx.packages} if node.mlx else {}
    of_job = node.read(PACKAGES)
    versions = listed or (of_job.versions if of_job else {})
    return {f"package {name}": v for name, v in versions.items() if name != "mlx"} or None


def is_minor_package(what: str) -> bool:
    name = what.removeprefix("package ")
    return name != what and not name.startswith("mlx") and name not in _CENTRAL_PACKAGES


def _code(_: Facts, node: NodeFacts) -> Values | None:
    found = node.read(PACKAGES)
    digests = found.digests if found else {}
    return {f"code of {name}": digest[:_HASH_LENGTH] for name, digest in digests.items()} or None


def _variables(_: Facts, node: NodeFacts) -> Values | None:
    """The login's, apart from the hostfile's, which a run with --hosts never saw."""
    env = node.greeting.env if node.greeting else {}
    return {f"variable {name}": env[name] or '""' for name in TUNING if name in env}


def _login(_: Facts, node: NodeFacts) -> Values | None:
    env = node.greeting.env if node.greeting else {}
    others = (name for name in env if name not in (*TUNING, "SSH_CONNECTION"))
    return {f"variable {name}": env[name] or '""' for name in others}


def _rank_variables(facts: Facts, node: NodeFacts) -> Values | None:
    ranks = [rank for job in facts.jobs for rank in job.live if rank.host == node.host]
    values = {
        f"variable {name} of its ranks": ", ".join(sorted(found))
        for name in TUNING
        if (found := {rank.process.env[name] for rank in ranks if name in rank.process.env})
    }
    return values if ranks else None


def _used(node: NodeFacts) -> list[Interface]:
    """Containers and virtual machines come and go with their bridges."""
    real = (i for i in node.interfaces.values() if i.kind != LOOPBACK_KIND and not i.host_only)
    return [found for found in real if found.live and found.addresses]


def _addresses(_: Facts, node: NodeFacts) -> Values | None:
    values = {f"address of {i.name}": ", ".join(sorted(map(str, i.addresses))) for i in _used(node)}
    return values if node.interfaces else None


def _of_interfaces(
    label: str, value: Callable[[Interface], str]
) -> Callable[[Facts, NodeFacts], Values | None]:
    return lambda _, node: (
        {f"{label} of {found.name}": value(found) for found in _used(node)}
        if node.interfaces
        else None
    )


def _rate(interface: Interface) -> str:
    """Wi-Fi's changes from one second to the next."""
    return "" if interface.kind == WIFI else link_speed(interface.speed_mbps)


def _routes(_: Facts, node: NodeFacts) -> Values | None:
    keys = (capture.key for capture in node.captures.all(ROUTE))
    return {f"route to {key}": node.read(ROUTE, key) or "" for key in keys} or None


def _hops(facts: Facts, node: NodeFacts) -> Values | None:
    """A fabric that is not in use can break with no finding."""
    return {
        f"hop to {link.hop.target.address}": link.state
        for fabric in facts.fabrics
        for link in facts.links(fabric)
        if link.hop.source.host == node.host and link.state != UNTRIED
    } or None


def _cables(_: Facts, node: NodeFacts) -> Values | None:
    """By its own ports alone, so that a peer that was not reached takes no cable away."""
    if node.read(THUNDERBOLT_PORTS) is None:
        return None
    return {
        f"cable in Thunderbolt {port.number}": link_speed(port.speed_gbps * 1000) or "connected"
        for port in node.receptacles
        if port.peer_uuid
    }


def _entry(facts: Facts, node: NodeFacts) -> Values | None:
    """Names alone say nothing of addresses or devices."""
    if not (facts.cluster and facts.cluster.origin):
        return None
    members = [member for member in facts.cluster.members if member.host == node.host]
    devices = (", ".join(row) or "-" for member in members for row in member.rdma)
    values = {
        "ips in the hostfile": ", ".join(address for m in members for address in m.addresses),
        "rdma in the hostfile": "; ".join(devices),
    }
    return {what: value for what, value in values.items() if value}


def launch_values(facts: Facts) -> Values:
    """Of the whole cluster. Evidence holds the values of only a few variables."""
    assert facts.cluster
    variables = assignments(facts.cluster.envs)
    values = {f"variable {name} of the launch": value or '""' for name, value in variables.items()}
    return {"backend": facts.cluster.backend, **values}


TOPICS = (
    Topic("the OS and hardware", Weight.SYSTEM, _system),
    Topic("MLX", Weight.MLX, _mlx),
    Topic("the interpreter", Weight.MLX, _interpreter, is_private=True),
    Topic("the packages", Weight.MLX, _packages, absent="not installed"),
    Topic("the job's code", Weight.MLX, _code),
    Topic("the variables", Weight.VARIABLES, _variables, absent="unset"),
    Topic("the login", Weight.VARIABLES, _login, absent="unset", is_private=True),
    Topic("running ranks", Weight.VARIABLES, _rank_variables, absent="unset"),
    Topic("the hostfile", Weight.ADDRESSES, _entry, absent="none", is_private=True),
    Topic("the interfaces", Weight.ADDRESSES, _addresses, absent="none", is_private=True),
    Topic("the routes", Weight.ROUTES, _routes, is_private=True),
    Topic("the hops", Weight.ROUTES, _hops, is_private=True),
    Topic("the cables", Weight.CABLES, _cables, absent="none"),
    Topic("the interfaces", Weight.CABLES, _of_interfaces("link rate", _rate)),
    Topic("the interfaces", Weight.MTU, _of_interfaces("MTU", lambda found: str(found.mtu))),
)
