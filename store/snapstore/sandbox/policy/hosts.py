"""Which connections are allowed: a pure decision on a host's name and an address that it resolved to."""

import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Literal, NamedTuple, TypeAlias

Address: TypeAlias = IPv4Address | IPv6Address
Reason: TypeAlias = Literal["not_listed", "private_address", "denied", "administrator"]

ANY_PUBLIC_ADDRESS = IPv4Address("1.0.0.0")
"""Stands in, in a decision, for the address of a name that could not be looked up. It is never dialled."""

_LABELS = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_LONGEST_NAME = 253
_MAPPED = IPv6Network("::ffff:0:0/96")
_NAT64 = IPv6Network("64:ff9b::/96")
_SEVERITY: tuple[Reason, ...] = ("denied", "administrator", "private_address", "not_listed")


@lru_cache(maxsize=1 << 17)
def as_range(entry: str) -> IPv4Network | IPv6Network | None:
    # Most entries are names, which `ipaddress` is slow to refuse.
    if entry[:1].isalpha() and ":" not in entry:
        return None
    try:
        network = ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return None
    if isinstance(network, IPv6Network) and network.subnet_of(_MAPPED):
        return IPv4Network((network.network_address.packed[-4:], network.prefixlen - _MAPPED.prefixlen))
    return network


def as_address(host: str) -> Address | None:
    """The address that a connection to `host` would really reach, if `host` is no name."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address) and (address in _MAPPED or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    if address.is_unspecified:
        return ipaddress.ip_address("127.0.0.1" if address.version == 4 else "::1")
    return address


def usual_host(host: str) -> str:
    """One spelling for each name or address. Raises ValueError for anything else."""
    host = host.strip().removeprefix("[").removesuffix("]")
    if "%" not in host and as_range(host) and (address := as_address(host)) is not None:
        return str(address)
    # Encoding takes time by the square of the length.
    if not host.isascii() and len(host) <= _LONGEST_NAME:
        host = host.encode("idna").decode()
    name = host.lower().removesuffix(".")
    if len(name) > _LONGEST_NAME or not _LABELS.fullmatch(name):
        raise ValueError("give a host with no scheme, port or path: example.com, *.example.com, 192.0.2.0/24")
    return name


def usual_range(entry: str) -> str:
    network = as_range(entry.strip().removeprefix("[").removesuffix("]"))
    if network is None:
        raise ValueError("give an address or a range, such as 192.0.2.0/24")
    return str(network.network_address if network.num_addresses == 1 else network)


@lru_cache(maxsize=1 << 17)
def usual_entry(entry: str) -> str:
    entry = entry.strip()
    if entry == "*":
        return entry
    if entry.startswith("*."):
        return "*." + usual_host(entry[2:])
    return usual_range(entry) if as_range(entry) else usual_host(entry)


def _names_host(entries: Iterable[str], host: str) -> bool:
    return any(
        entry in ("*", host) or (entry.startswith("*.") and f".{host}".endswith(entry[1:]))
        for entry in entries
    )


def _gives_address(entries: Iterable[str], address: Address) -> bool:
    return any(address in network for network in map(as_range, entries) if network is not None)


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address.is_site_local or address.is_reserved:
            return False
        address = address.sixtofour or address
    return address.is_global and not address.is_multicast


class Gate(NamedTuple):
    """One list that a connection must pass."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    allows_by_default: bool = False
    is_final: bool = False
    """It is the administrator's, so no flag can add to it."""

    def refusal(self, host: str, address: Address | None) -> Reason | None:
        """Why the connection is refused, or None. Without an address, only the name is judged."""
        if _names_host(self.deny, host) or (address is not None and _gives_address(self.deny, address)):
            return "denied"
        is_listed = self.allows_by_default or _names_host(self.allow, host)
        reason: Reason | None
        if address is None:
            reason = None if is_listed or any(map(as_range, self.allow)) else "not_listed"
        elif _gives_address(self.allow, address):
            reason = None
        elif not _is_public(address):
            reason = "private_address"
        else:
            reason = None if is_listed else "not_listed"
        return "administrator" if reason and self.is_final else reason


def refusal(gates: Iterable[Gate], host: str, address: Address | None) -> Reason | None:
    """None if every gate lets the connection pass; otherwise the reason that is hardest to lift."""
    reasons = {gate.refusal(host, address) for gate in gates}
    return next((reason for reason in _SEVERITY if reason in reasons), None)
