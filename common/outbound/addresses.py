"""The IP addresses that outbound connections may use."""

from collections.abc import Collection, Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# Listed explicitly, because the ranges of `is_global` differ between Python releases.
NON_PUBLIC_NETWORKS = [
    ip_network(block)
    for block in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's host services.
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",
        "2001::/23",
        "2001:db8::/32",
        "3fff::/20",
    )
]
GLOBAL_UNICAST = IPv6Network("2000::/3")
IPV4_TRANSLATION_NETWORKS = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"))
ISATAP_IDENTIFIERS = (0x00005EFE, 0x02005EFE)


def is_address_permitted(address: Address, allowed_networks: Collection[Network] = ()) -> bool:
    """Return True if `address` is public or is in one of `allowed_networks`."""
    if any(address in network for network in allowed_networks):
        return True
    if isinstance(address, IPv6Address):
        if any(address in network for network in IPV4_TRANSLATION_NETWORKS):
            return is_address_permitted(IPv4Address(address.packed[-4:]), allowed_networks)
        if address not in GLOBAL_UNICAST:
            return False
        if not all(
            is_address_permitted(inner, allowed_networks)
            for inner in _extract_tunneled_addresses(address)
        ):
            return False
    return not any(address in network for network in NON_PUBLIC_NETWORKS)


def _extract_tunneled_addresses(address: IPv6Address) -> Iterator[IPv4Address]:
    if address.sixtofour:
        yield address.sixtofour
    if int.from_bytes(address.packed[8:12]) in ISATAP_IDENTIFIERS:
        yield IPv4Address(address.packed[-4:])
