"""Whether the hostfiles that ranks were given agree with each other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ringdoctor.cluster.model import EXO_PLACEHOLDER, WILDCARD, Endpoint, Ring
from ringdoctor.facts.facts import Facts
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.setup import HOSTFILE_DISAGREEMENT
from ringdoctor.majority import grouped, odd_ones
from ringdoctor.report.model import Finding, Quote
from ringdoctor.text import listing


@dataclass(frozen=True, eq=False)
class View:
    """The ring as one rank sees it."""

    rank: int | None
    host: str
    source: str
    ring: Ring

    @property
    def label(self) -> str:
        return self.source if self.rank is None else f"rank {self.rank}"

    def quote(self, about: int | None) -> Quote:
        if about is None:
            return quote(self.host, self.source, f"{self.label} lists {len(self.ring)} ranks")
        entry = ", ".join(map(str, self.ring[about]))
        return quote(self.host, self.source, f"{self.label} lists rank {about} at {entry}")


def differing_files(facts: Facts) -> Iterator[Finding]:
    yield from disagreements(
        [View(_own_rank(ring, text.rank), "", text.name, ring) for text, ring in facts.ring_files]
    )
    instances: dict[str, dict[int, View]] = defaultdict(dict)
    for text in facts.files:
        for placed in text.log.placements:
            # Without exo's instance id, two lines may be of different jobs.
            if placed.ring and placed.instance:
                view = View(placed.rank, text.host, text.name, placed.ring)
                instances[placed.instance][placed.rank] = view
    for views in instances.values():
        yield from disagreements(list(views.values()))


def _own_rank(ring: Ring, named: int | None) -> int | None:
    own = [rank for rank, entry in enumerate(ring) if entry and entry[0].address == WILDCARD]
    return own[0] if len(own) == 1 else named


def disagreements(views: Sequence[View]) -> Iterator[Finding]:
    sizes = {view: len(view.ring) for view in views}
    if odd := odd_ones(sizes):
        parts = [f"{n} for {listing(v.label for v in some)}" for n, some in grouped(sizes).items()]
        yield _disagreement(f"The hostfiles list different numbers of ranks: {listing(parts)}", odd)
        return
    by_rank = {view.rank: view for view in views}
    # Equal rings need no comparing, which keeps a large job linear.
    distinct = list({id(view.ring): view for view in views}.values())
    for rank in range(len(views[0].ring) if len(distinct) > 1 else 0):
        listener, dialler = by_rank.get(rank), by_rank.get((rank - 1) % len(views[0].ring))
        if listener and dialler:
            own, dialled = listener.ring[rank], dialler.ring[rank]
            if not _meet(own, dialled):
                summary = (
                    f"Rank {rank} listens on {listing(own)}, "
                    f"while rank {dialler.rank} connects to {listing(dialled)}"
                )
                yield _disagreement(summary, [listener, dialler], rank)
        elif None in by_rank:
            real = {v: v.ring[rank] for v in views if all(e.is_real for e in v.ring[rank])}
            # With one subnet per cable, exo's two neighbours of a rank are expected to differ.
            if len(set(real.values())) > 1 and not any(v.rank is not None for v in real):
                places = listing(listing(entry) for entry in grouped(real))
                yield _disagreement(f"Rank {rank} is listed at {places}", odd_ones(real), rank)


def _meet(own: tuple[Endpoint, ...], dialled: tuple[Endpoint, ...]) -> bool:
    def reaches(mine: Endpoint, theirs: Endpoint) -> bool:
        # A name and an address cannot be compared here.
        named = any(char.isalpha() for char in mine.address + theirs.address)
        same = named or mine.address in (WILDCARD, theirs.address)
        return same and mine.port == theirs.port and theirs.address != EXO_PLACEHOLDER

    return len(own) == len(dialled) and all(map(reaches, own, dialled))


def _disagreement(summary: str, views: Sequence[View], about: int | None = None) -> Finding:
    return finding(
        HOSTFILE_DISAGREEMENT,
        summary,
        hosts=(view.host for view in views),
        ranks=(view.rank for view in views),
        evidence=(view.quote(about) for view in views),
    )
