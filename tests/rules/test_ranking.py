import re
from pathlib import Path

import ringdoctor
from ringdoctor.knowledge.catalog import CATALOG
from ringdoctor.knowledge.frames import CRASH_FRAMES
from ringdoctor.knowledge.messages import MESSAGES
from ringdoctor.rules.common import finding, on_host
from ringdoctor.rules.ranking import ranked


def order(*findings):
    return [found.id for found in ranked(findings)]


def test_a_poisoned_gpu_then_a_lost_node_then_the_cause_then_its_echoes():
    ids = ["gpu-poisoned", "ssh-failed", "ring-efault", "gpu-watchdog", "ring-peer-closed"]

    assert order(*(finding(id, "") for id in reversed(ids))) == ids


def test_a_warning_leads_the_error_that_it_explains_unless_it_is_a_guess():
    blocked = finding("port-unreachable", "")

    assert order(blocked, finding("arp-flux", "", "warning"))[0] == "arp-flux"
    assert order(blocked, finding("arp-flux", "", "warning", "possible"))[0] == "port-unreachable"
    assert order(blocked, finding("fast-synch-enabled", "", "warning"))[0] == "port-unreachable"


def test_a_log_and_a_live_rank_that_tell_of_one_fault_make_one_finding():
    (merged,) = ranked(
        [finding("ring-efault", "log", victims=[0, 2]), finding("ring-efault", "live", ranks=[2])]
    )

    assert (merged.summary, merged.ranks, merged.victims) == ("live", (2,), (0,))


def test_advice_warns_against_what_harms():
    assert "kill -9" in ranked([finding("fence-deadlock", "")])[0].fix


def test_a_nodes_text_stays_one_argument_of_a_command_to_paste():
    line = on_host("me@mini", "kill", "1; reboot\n$ rm x")

    assert line == """$ ssh me@mini 'kill '"'"'1; reboot $ rm x'"'"''"""


def test_every_id_in_the_rules_is_in_the_catalog_and_every_entry_is_used():
    package = Path(ringdoctor.__file__).parent
    source = "".join(path.read_text() for path in package.glob("rules/**/*.py"))
    called = set(re.findall(r'(?:finding|verdict)\(\s*"([a-z-]+)"', source))
    messages = {message.id for message in MESSAGES} | {id for id, _ in CRASH_FRAMES}

    assert called | messages | {id for k in CATALOG.values() for id in k.explains} <= set(CATALOG)
    assert [id for id in CATALOG if f'"{id}"' not in source and id not in messages] == []


def test_hosts_stand_in_the_order_of_their_ranks():
    found = finding("ring-peer-unreachable", "", hosts=["a", "z"], ranks=[2, 1])

    assert (found.ranks, found.hosts) == ((1, 2), ("z", "a"))
