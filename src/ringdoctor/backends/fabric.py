"""A fabric: one path for every hop that a backend needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ringdoctor.backends import RING
from ringdoctor.backends.backend import Backend
from ringdoctor.cluster.model import Endpoint


@dataclass(frozen=True)
class FabricMember:
    """One rank's place on a fabric."""

    rank: int
    host: str
    address: str
    ports: tuple[int, ...]

    @property
    def endpoints(self) -> tuple[Endpoint, ...]:
        return tuple(Endpoint(self.address, port) for port in self.ports)


@dataclass(frozen=True)
class Hop:
    """One rank connecting to another."""

    source: FabricMember
    target: FabricMember
    # The source's address on this link, which is not its own stop's with one subnet per cable.
    back_address: str

    def dial_key(self, endpoint: Endpoint) -> str:
        return f"{self.source.rank}>{endpoint}"


@dataclass(frozen=True)
class Fabric:
    name: str
    # In ring order, which may differ from the hostfile's.
    stops: tuple[FabricMember, ...]
    hops: tuple[Hop, ...]
    in_use: bool
    backend: Backend = RING


def with_ports(fabric: Fabric, ports: Mapping[int, tuple[int, ...]]) -> Fabric:
    """`ports` is by rank. The other ranks keep theirs."""
    moved = {stop: replace(stop, ports=ports.get(stop.rank, stop.ports)) for stop in fabric.stops}
    hops = [replace(h, source=moved[h.source], target=moved[h.target]) for h in fabric.hops]
    return replace(fabric, stops=tuple(moved.values()), hops=tuple(hops))


def pair_fabric(fabric: Fabric, hop: Hop) -> Fabric:
    """The two ends of one hop as a ring of their own, over that link alone."""
    stops = (replace(hop.source, address=hop.back_address), hop.target)
    return replace(fabric, stops=stops, hops=())
