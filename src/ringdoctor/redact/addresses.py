"""Pseudonyms for IP addresses, which keep every subnet together and every other apart."""

import re
from collections import defaultdict
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_network

from ringdoctor.cluster.model import EXO_PLACEHOLDER
from ringdoctor.redact.edits import Edit

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
# A fifth number is the port in macOS's netstat. With a sixth, it is no address.
_IPV4 = re.compile(
    rf"(?<![0-9])(?<![0-9]\.)({_OCTET}(?:\.{_OCTET}){{3}})(?![0-9]|\.[0-9]+\.[0-9])"
    r"(?=\\?/(3[0-2]|[12][0-9]|[89])\b)?"
)
# As in a cloud's host names: ip-10-0-0-1.
_DASHED_IPV4 = re.compile(rf"(?<![0-9]-)(?<=[A-Za-z]-)({_OCTET}(?:-{_OCTET}){{3}})(?!-?[0-9])")
_EC2_IPV4 = re.compile(rf"(?<=\bec2-)({_OCTET}(?:-{_OCTET}){{3}})(?![0-9])")
_BEFORE_VERSION = re.compile(r"(?i)(?:version\W{0,6}|\bv|\.so\.|^Linux )\Z")
# Global, private and link-local addresses only, which tells them from C++ names and clocks.
_IPV6 = re.compile(
    r"(?i)(?<![0-9a-f])((?:[23][0-9a-f]{3}|f[cd][0-9a-f]{2}|fe[89a-f][0-9a-f])"
    r"(?::[0-9a-f]{0,4}){2,8})(?![0-9a-z])(?=\\?/(12[0-8]|1[01][0-9]|[2-9][0-9]|1[6-9])\b)?"
)
# macOS's netstat cuts an address short to fit its column, then adds the port.
_NETSTAT_PORT = re.compile(r"\.(?:[0-9]{1,5}|\*) ")

_LINK_LOCAL = (bytes([169, 254]), bytes([0xFE, 0x80]))
# The other netmasks lie above the multicast range.
_NETMASKS = ("128.0.0.0", "192.0.0.0")
_MULTICAST_OCTET = 224
# Networks that hold a meaningful address are given out only when no other is left.
_LAST_RESORT = (128, 192, 198, 169)
_FIRST_OCTETS = (
    *(n for n in [*range(11, _MULTICAST_OCTET), *range(1, 11)] if n not in (127, *_LAST_RESORT)),
    *_LAST_RESORT,
)
# The top of the range that RFC 9637 reserves for documentation.
_FIRST_HEXTET = 0x3FFF
# Far from 0 and 255, which would not look like hosts.
_FIRST_HOST = 101


class Addresses:
    """Pseudonyms depend only on the order of first sight and on the prefixes that were shared."""

    def __init__(self) -> None:
        self._first_octets: dict[bytes, bytes] = {}
        self._first_hextets: dict[bytes, bytes] = {}
        # For each original prefix, the octets seen after it, with their pseudonyms.
        self._octets: dict[tuple[int, bytes], dict[int, int]] = defaultdict(dict)

    def edits(self, text: str) -> Iterator[Edit]:
        for match in _IPV4.finditer(text):
            if not _BEFORE_VERSION.search(text, max(match.start() - 16, 0), match.start()):
                yield Edit(*match.span(1), self._pseudonym(IPv4Address(match[1]), match[2]))
        for pattern in (_DASHED_IPV4, _EC2_IPV4):
            for match in pattern.finditer(text):
                dotted = self._pseudonym(IPv4Address(match[1].replace("-", ".")), None)
                yield Edit(*match.span(1), dotted.replace(".", "-"))
        for match in _IPV6.finditer(text):
            if found := _longest_ipv6(match[1], bool(_NETSTAT_PORT.match(text, match.end()))):
                length, address = found
                yield Edit(
                    match.start(), match.start() + length, self._pseudonym(address, match[2])
                )

    def _pseudonym(self, address: IPv4Address | IPv6Address, prefix_length: str | None) -> str:
        packed = address.packed
        if address.version == 4 and (packed[0] in (0, 127) or packed[0] >= _MULTICAST_OCTET):
            return str(address)
        if str(address) == EXO_PLACEHOLDER or (str(address) in _NETMASKS and not prefix_length):
            return str(address)
        mapped = self._head(packed)
        for index in range(len(mapped), len(packed)):
            seen = self._octets[address.version, packed[:index]]
            if packed[index] not in seen:
                seen[packed[index]] = _new_octet(packed[index], seen, index == len(packed) - 1)
            mapped += bytes([seen[packed[index]]])
        # A subnet's name must stay the name of the subnet that its members now have.
        if prefix_length and int(address) % 2 ** (address.max_prefixlen - int(prefix_length)) == 0:
            return str(ip_network((mapped, int(prefix_length)), strict=False).network_address)
        return str(type(address)(mapped))

    def _head(self, packed: bytes) -> bytes:
        if len(packed) == 4 and packed[:2] != _LINK_LOCAL[0]:
            if packed[:1] not in self._first_octets:
                self._first_octets[packed[:1]] = bytes([_FIRST_OCTETS[len(self._first_octets)]])
            return self._first_octets[packed[:1]]
        if packed[:2] in _LINK_LOCAL:
            return packed[:2]
        fresh = (_FIRST_HEXTET - len(self._first_hextets)).to_bytes(2, "big")
        return self._first_hextets.setdefault(packed[:2], fresh)


def _new_octet(octet: int, seen: dict[int, int], is_last: bool) -> int:
    """It shares as many leading bits with each earlier pseudonym as the originals do."""
    filler = _FIRST_HOST if is_last else 0
    if not seen:
        return filler
    nearest = min(seen, key=octet.__xor__)
    first_difference = 1 << ((octet ^ nearest).bit_length() - 1)
    free_bits = first_difference - 1
    mapped = (seen[nearest] ^ first_difference) & ~free_bits | filler & free_bits
    # The two ends of a cable's /30 stay its two host addresses.
    return mapped ^ 1 if is_last and free_bits and mapped & 3 in (0, 3) else mapped


def _longest_ipv6(text: str, may_be_cut: bool) -> tuple[int, IPv6Address] | None:
    """The address that `text` starts with, and its length. A colon or a port may follow it."""
    # Each is what stands in the text, and the whole address that it is taken for.
    readings = [(text, text)]
    if may_be_cut:
        readings.append((text, text.rstrip(":") + ("" if "::" in text else "::")))
    without_port = text.rpartition(":")[0]
    readings.append((without_port, without_port))
    for written, whole in readings:
        try:
            return len(written), IPv6Address(whole)
        except ValueError:
            continue
    return None
