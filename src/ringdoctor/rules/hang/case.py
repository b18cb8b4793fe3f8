"""One job that is not moving, and what every verdict on it has in common."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import BLOCKED, Absent, Job
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.facts.texts import Text
from ringdoctor.report.model import Confidence, Finding, Quote, Severity, Skip
from ringdoctor.rules.common import finding, quote
from ringdoctor.text import listing, rank_listing

# A prefill can take minutes.
COMPUTING_FACTOR = 10
ASK_FOR_LOG = "Pass the job's output with --log: the errno in it names the exact cause."

Party = Rank | Absent


@dataclass
class Case:
    job: Job
    facts: Facts
    stall_seconds: float
    # The rules that raised while it was classified.
    bugs: list[Skip] = field(default_factory=list)

    @cached_property
    def texts(self) -> list[Text]:
        return [*self.facts.texts_of(self.job), *self.facts.files]

    def texts_by(self, party: Party) -> list[Text]:
        return self._texts_by_rank.get(party.number, []) if party.number is not None else []

    @cached_property
    def _texts_by_rank(self) -> dict[int | None, list[Text]]:
        table: dict[int | None, list[Text]] = {}
        for text in self.texts:
            table.setdefault(text.rank, []).append(text)
        return table

    def logged(self, party: Party, *ids: str) -> str:
        """The first of `ids` in the rank's own log, or in a log that all ranks share."""
        texts = [*self.texts_by(party), *self._texts_by_rank.get(None, ())]
        return next((id for id in ids if any(text.log.has(id) for text in texts)), "")

    def logged_by_someone(self, id: str) -> bool:
        return any(text.log.has(id) for text in self.texts)

    @cached_property
    def blocked(self) -> list[Rank]:
        return self.job.doing(*BLOCKED)

    def severity(self, *, computing: bool = False, as_seen: bool = False) -> Severity:
        """For a stall that could still end by itself. `as_seen` trusts no age but our own."""
        limit_s = self.stall_seconds * (COMPUTING_FACTOR if computing else 1)
        stall_s = min(self.job.stall_s, self.job.seen_s) if as_seen else self.job.stall_s
        return "error" if self.job.known_stall_s or stall_s >= limit_s else "warning"

    @property
    def for_how_long(self) -> str:
        return f" for {self.job.stall_s:.0f} s" if self.job.stall_s >= 1 else ""

    @cached_property
    def _thread_counts(self) -> list[tuple[int, int]]:
        return Counter(len(rank.threads) for rank in self.job.live).most_common(2)

    def usual_threads(self, rank: Rank) -> int:
        """How many threads every other rank has. 0 if they differ, as unlike nodes do."""
        others = [(n, k - (n == len(rank.threads))) for n, k in self._thread_counts]
        return next((n for n, k in others if k and k == len(self.job.live) - 1), 0)

    @property
    def whole_cluster_command(self) -> str:
        job = self.job
        places = [party.host or party.address for party in job.absent]
        places += [
            end.socket.peer.address for r in job.live for end in r.ends if not job.peer(r, end)
        ]
        known = job.around.host_of_address
        hosts = [*(rank.host for rank in job.live), *(known.get(p, p) for p in places if p)]
        command = shlex.join(["ringdoctor", "diagnose", "--hosts", ",".join(dict.fromkeys(hosts))])
        return f"Examine every rank together:\n$ {command}"

    def verdict(
        self,
        id: str,
        summary: str,
        culprits: Sequence[Party],
        severity: Severity = "error",
        confidence: Confidence = "confirmed",
        evidence: Iterable[Quote] = (),
        fix: str = "",
    ) -> Finding:
        waiting = [*self.blocked, *self.job.doing(Activity.JOINING)]
        return finding(
            id,
            summary,
            severity,
            confidence,
            hosts=(party.host for party in culprits),
            ranks=(party.number for party in culprits),
            victims=(rank.number for rank in waiting),
            evidence=[*evidence, *self._gauges(culprits or waiting)],
            fix=fix,
        )

    def _gauges(self, parties: Sequence[Party]) -> list[Quote]:
        states = {party.host: self.facts.gpus.get(party.host) for party in parties}
        return [quote(h, "gauges", s.description) for h, s in states.items() if s and s.description]


def names(parties: Sequence[Party]) -> str:
    numbers = [party.number for party in parties if party.number is not None]
    apart = len({party.host for party in parties}) == len(parties) <= 2
    if not apart and len(numbers) == len(parties):
        return rank_listing(numbers)
    return listing(party.label for party in parties)


def agreeing(parties: Sequence[Party], singular: str, plural: str) -> str:
    return f"{names(parties)} {singular if len(parties) == 1 else plural}"


def socket_quotes(ranks: Iterable[Rank]) -> list[Quote]:
    return [quote(r.host, "sockets", str(end.socket)) for r in ranks for end in r.ends[:4]]
