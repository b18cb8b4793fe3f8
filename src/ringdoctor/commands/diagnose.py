"""`diagnose`: examine ranks that are already running."""

from collections.abc import Sequence

from ringdoctor.collect.examine import Observer
from ringdoctor.collect.fleet import Fleet
from ringdoctor.commands.operator import Operator
from ringdoctor.facts.examination import Examination
from ringdoctor.text import counted


def diagnose(fleet: Fleet, terms: Examination, logs: Sequence[str], operator: Operator) -> None:
    observer = Observer(fleet, operator.say, logs)
    operator.say(f"Reaching {counted(len(fleet.hosts), 'node')}")
    fleet.connect(lambda node: observer.look_around(node, terms.pids.get(node.host, ())))
    observer.examine(terms)
