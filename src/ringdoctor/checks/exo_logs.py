"""The logs of exo's nodes, against each other."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from ringdoctor.checks.exo_cluster import EXO_PEERS_NOT_FOUND
from ringdoctor.facts.texts import Text
from ringdoctor.findings import finding, quote
from ringdoctor.parse.exo_elections import Election, parse_election
from ringdoctor.report.model import Finding
from ringdoctor.text import listing


def read_elections(texts: Sequence[Text]) -> Iterator[Finding]:
    """One node that is its own master is healthy. Two that never heard of each other are not."""
    elections = {text: parse_election(text.content) for text in texts}
    masters = {text: last for text, last in elections.items() if last and last.is_master}
    pairs = [(a, b) for a, b in combinations(masters, 2) if _are_apart(masters[a], masters[b])]
    if apart := list(dict.fromkeys(text for pair in pairs for text in pair)):
        yield finding(
            EXO_PEERS_NOT_FOUND,
            f"The nodes of {listing(text.name for text in apart)} each elected themselves master, "
            "and none names another",
            confidence="likely",
            evidence=(quote(text.host, text.name, masters[text].line) for text in apart),
            fix="This holds if the logs are of different nodes at one time. To be sure, run "
            "`ringdoctor check --hosts HOSTS` while exo runs.",
        )


def _are_apart(one: Election, other: Election) -> bool:
    """A node takes a new id at each start, so two runs of one node share none either."""
    in_turn = _ended_before(one, other) or _ended_before(other, one)
    return bool(one.ids and other.ids) and not (one.ids & other.ids or in_turn)


def _ended_before(one: Election, other: Election) -> bool:
    return one.has_ended and "" < one.last_stamp <= other.first_stamp
