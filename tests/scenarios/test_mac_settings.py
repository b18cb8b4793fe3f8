"""`check` on the firewall, sleep and memory of a Mac."""

import pytest

from tests.lab import faults


def check_pair(lab):
    return lab.doctor("check", lab.hostfile(nodes=[0, 1]), "--only", "mac", "--only", "ports")


def test_a_firewall_that_blocks_the_jobs_python_explains_the_dropped_port(macs):
    macs.change(1, firewall=1, firewall_rule="blocked")
    faults.drop_port(macs, 1, 32324)
    result = check_pair(macs)
    assert result.status == 1, result
    assert "node1" in result.lead["hosts"]
    assert result.finding("firewall-blocks")["hosts"] == ["node1"]
    assert "--unblockapp" in result.finding("firewall-blocks")["fix"]


def test_a_firewall_that_blocks_everything_is_a_warning(macs):
    macs.change(0, firewall=2)
    result = check_pair(macs)
    assert result.blame == ("firewall-blocks", ["node0"]), result
    assert "--setblockall off" in result.lead["fix"]


def test_a_firewall_that_lets_the_job_through_is_quiet(macs):
    macs.change(0, firewall=1, firewall_rule="permitted")
    macs.change(1, firewall=1)
    result = check_pair(macs)
    assert result.is_quiet, result


def test_idle_sleep_is_pointed_out(macs):
    macs.change(1, sleep_minutes=10)
    assert check_pair(macs).finding("sleep-enabled")["hosts"] == ["node1"]


@pytest.mark.parametrize(
    "setting", [{"swap_gib": 40}, {"pressure_level": 4}, {"wired_limit_mb": 95 * 1024}], ids=str
)
def test_short_memory_is_a_warning(macs, setting):
    macs.change(1, **setting)
    result = check_pair(macs)
    assert result.blame == ("memory-pressure", ["node1"]), result


def test_a_little_swap_and_a_raised_wired_limit_are_quiet(macs):
    macs.change(1, swap_gib=1, wired_limit_mb=80 * 1024)
    result = check_pair(macs)
    assert result.is_quiet, result
