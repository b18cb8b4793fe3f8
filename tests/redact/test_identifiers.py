import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringdoctor.parse.thunderbolt import parse_thunderbolt
from tests.redact.helpers import quick, redacted

macs = st.binary(min_size=5, max_size=5).map(lambda tail: b"\xa4" + tail)


@quick
@given(st.lists(macs, min_size=1, max_size=6, unique=True))
def test_a_mac_has_one_stand_in_with_or_without_its_leading_zeros(addresses):
    padded = [mac.hex(":").upper() for mac in addresses]
    as_arp_writes = [":".join(f"{octet:x}" for octet in mac) for mac in addresses]
    first, second = redacted(f"{' '.join(padded)}\n{' '.join(as_arp_writes)}").split("\n")
    assert first == second
    assert len(set(first.split())) == len(addresses)
    assert "a4:" not in first


def test_group_and_empty_macs_are_kept():
    text = "ff:ff:ff:ff:ff:ff 1:0:5e:0:0:fb 00:00:00:00:00:00"
    assert redacted(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a4:83:e7:00:11:22 enxa483e7001122", "02:aa:00:00:00:01 enx02aa00000001"),
        ("    rdma_en2    \t8c4f1a2b3c4d5e05", "    rdma_en2    \t02aa000000000001"),
        ("node_guid:\t\t8c4f:1a2b:3c4d:5e05", "node_guid:\t\t02aa:0000:0000:0001"),
        ('"switch_uid_key" : "0x05AC12345678ABCD"', '"switch_uid_key" : "0x02aa000000000001"'),
        ('"serial_number" : "C02XK1ABCD"', '"serial_number" : "serial-1"'),
        ("Serial Number (system): C02XK1ABCD", "Serial Number (system): serial-1"),
        ("/var/folders/k3/9f2h_x1s0000gn/T/a", "/var/folders/k3/folder-1/T/a"),
    ],
)
def test_other_identifiers_are_replaced(text, expected):
    assert redacted(text) == expected


def test_a_cable_still_joins_its_ends_and_the_peer_loses_its_name():
    near, far = "7C1E55AA-0B1C-4D2E-8F30-123456789ABC", "9D2F66BB-0B1C-4D2E-8F30-123456789ABC"
    peer = {"_name": "Renée's Studio", "device_name_key": "Renée's Studio"}
    buses = [
        {"domain_uuid_key": own, "_items": [{**peer, "domain_uuid_key": other}]}
        for own, other in ((near, far), (far, near))
    ]
    text = redacted(json.dumps({"SPThunderboltDataType": buses}), "thunderbolt")
    one, other = parse_thunderbolt(text)
    assert one.uuid == other.peer_uuid != other.uuid == one.peer_uuid
    assert "Studio" not in text
    assert "123456789abc" not in text.lower()
