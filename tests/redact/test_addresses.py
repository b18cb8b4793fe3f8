from ipaddress import IPv4Address, IPv6Address, ip_address, ip_interface, ip_network
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.redact.helpers import quick, redacted

octets = st.one_of(st.sampled_from([0, 1, 2, 3, 254, 255]), st.integers(0, 255))
ipv4 = st.builds(
    lambda *parts: IPv4Address(bytes(parts)),
    st.sampled_from([10, 11, 100, 169, 172, 192, 198]),
    octets,
    octets,
    octets,
).filter(lambda address: str(address) not in ("192.0.0.0", "198.51.100.1"))
ipv6 = st.builds(
    lambda head, rest: IPv6Address(head << 112 | rest),
    st.sampled_from([0x2001, 0x2A02, 0xFD7A, 0xFE80]),
    st.one_of(st.integers(0, 300), st.integers(0, 2**112 - 1)),
)


def stand_ins(addresses):
    return list(map(ip_address, redacted(" ".join(map(str, addresses))).split()))


def shared_bits(a, b):
    return a.max_prefixlen - (int(a) ^ int(b)).bit_length()


@quick
@given(st.lists(ipv4, min_size=2, max_size=12) | st.lists(ipv6, min_size=2, max_size=8))
def test_two_addresses_share_a_subnet_exactly_if_they_did(addresses):
    shortest = 8 if addresses[0].version == 4 else 16
    pairs = combinations(zip(addresses, stand_ins(addresses), strict=True), 2)
    for (a, new_a), (b, new_b) in pairs:
        if a.is_link_local != b.is_link_local or shared_bits(a, b) < shortest:
            assert shared_bits(new_a, new_b) < shortest
        else:
            assert shared_bits(new_a, new_b) == shared_bits(a, b)


@quick
@given(st.lists(ipv4, min_size=1, max_size=12), st.integers(1, 2**16 - 1))
def test_stand_ins_tell_nothing_but_what_was_shared(addresses, mask):
    private = [IPv4Address(10 << 24 | int(address) & 0xFFFFFF) for address in addresses]
    elsewhere = [IPv4Address((int(address) ^ mask << 4) + (62 << 24)) for address in private]
    assert stand_ins(private) == stand_ins(elsewhere)


@quick
@given(ipv4.filter(lambda address: int(address) & 3), st.integers(16, 30), st.booleans())
def test_a_subnet_is_still_named_by_its_members_network(address, length, subnet_first):
    words = [f"{address}/{length}", str(ip_interface((address, length)).network)]
    order = -1 if subnet_first else 1
    member, subnet = redacted(" ".join(words[::order])).split()[::order]
    assert ip_interface(member).network == ip_network(subnet)


def test_no_network_is_mapped_into_one_that_has_a_meaning():
    mapped = stand_ins(f"{first}.9.9.9" for first in range(1, 224) if first != 127)
    assert len(set(mapped)) == 222
    assert not [a for a in mapped if a.is_loopback or a.is_link_local or a.packed[0] >= 224]


@pytest.mark.parametrize(
    "text",
    [
        "127.0.0.1:32323 127.0.1.1 0.0.0.0:0 0.0.0.0/0 198.51.100.1:0",
        "netmask 255.255.255.0 netmask 0xffffff00 255.255.255.255 224.0.0.251",
        "::1 [::]:22 ff02::fb",
        "Linux 5.15.167.4-microsoft-standard-WSL2",
        'v1.2.3.4 "version": "12.9.1.4" libcublas.so.12.9.1.4 1.3.6.1.4.1 1351.0.0.1',
        "mlx::core::add(face::feed) at 2026:10:11 12:34:56",
    ],
)
def test_what_identifies_nobody_is_kept(text):
    assert redacted(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10.7.7.1.32323  10.7.7.2.22", "11.0.0.101.32323  11.0.0.102.22"),
        ("n10.7.7.1:5->10.7.7.2:6", "n11.0.0.101:5->11.0.0.102:6"),
        ("[::ffff:10.7.7.1]:22, at 10.7.7.1.", "[::ffff:11.0.0.101]:22, at 11.0.0.101."),
        ("10.7.7.1 ip-10-7-7-1 ec2-10-7-7-1", "11.0.0.101 ip-11-0-0-101 ec2-11-0-0-101"),
        ("169.254.81.142", "169.254.0.101"),
        ("inet6 fe80::1c2b:3dff:fe4e:5f60%en0", "inet6 fe80::65%en0"),
        ("2a02:8109:9c40:1.49152 2a02:8109::1: no", "3fff::65.49152 3fff:0:8000::65: no"),
    ],
)
def test_an_address_is_found_however_a_tool_writes_it(text, expected):
    assert redacted(text) == expected
