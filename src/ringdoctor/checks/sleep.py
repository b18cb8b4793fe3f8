"""Macs that may go to sleep."""

from collections.abc import Iterator

from ringdoctor.checks import check, several_nodes
from ringdoctor.facts.facts import Facts
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.parse.system import parse_sleep_minutes
from ringdoctor.report.model import Finding
from ringdoctor.sources.source import FIXED_FORMAT, Query, Source, When, from_text
from ringdoctor.text import listing

SLEEP_ENABLED = Kind(
    "sleep-enabled",
    "A Mac may go to sleep",
    "A job started over SSH does not always keep a Mac awake, and its peers wait forever.",
    "Turn sleep off with `sudo pmset -a sleep 0`, or run the job under `caffeinate -i`.",
    Proof.STAND_IN,
    Stage.RISK,
)


SLEEP_MINUTES = Source(
    "mac",
    macos=Query("pmset", from_text(parse_sleep_minutes), FIXED_FORMAT, ("pmset", "-g")),
    when=When.ON_LOGIN,
)


@check("mac", needs=[SLEEP_MINUTES], applies=several_nodes)
def sleepers(facts: Facts) -> Iterator[Finding]:
    minutes = {node.host: found for node in facts.reached if (found := node.read(SLEEP_MINUTES))}
    if minutes:
        yield finding(
            SLEEP_ENABLED,
            f"Idle sleep is on for {listing(minutes)}",
            "info",
            hosts=minutes,
            evidence=(quote(host, "pmset", f"sleep after {n} min") for host, n in minutes.items()),
            fix=on_host(next(iter(minutes)), "sudo", "pmset", "-a", "sleep", "0"),
        )
