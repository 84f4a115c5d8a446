"""Unit tests of the outbound address and host checks. No test opens a socket."""

from ipaddress import IPv6Address, ip_address, ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.outbound.addresses import is_address_permitted
from common.outbound.hosts import matches_host

NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.255.254 168.63.129.16
    169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.19.0.1
    198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::127.0.0.1 ::8.8.8.8 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1
    100::1 2001::1 2001:db8::1 2002:7f00:1:: 2600::5efe:10.0.0.1 3fff::1 fc00::1 fd00:ec2::254
    fe80::1 fe80::1%eth0 fec0::1 ff02::1
"""
PUBLIC = """
    1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0
    223.255.255.255 2606:4700::1111 2001:4860::1 ::ffff:1.1.1.1 64:ff9b::101:101 2002:101:101::
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_non_public_address_is_blocked(address):
    assert not is_address_permitted(ip_address(address))


@pytest.mark.parametrize("address", PUBLIC.split())
def test_public_address_is_permitted(address):
    assert is_address_permitted(ip_address(address))


def test_allowlist_permits_only_listed_networks():
    allowed_networks = [ip_network("10.1.0.0/16"), ip_network("fd00:1::/32")]
    for address in ("10.1.2.3", "::ffff:10.1.2.3", "fd00:1::5"):
        assert is_address_permitted(ip_address(address), allowed_networks)
    for address in ("10.2.0.1", "127.0.0.1", "fd00:2::5"):
        assert not is_address_permitted(ip_address(address), allowed_networks)


@settings(derandomize=True, deadline=None)
@given(st.ip_addresses(v=4))
def test_ipv4_address_embedded_in_ipv6_has_same_result(address):
    wrapped = [f"::ffff:{address}", f"64:ff9b::{address}", f"2600::200:5efe:{address}"]
    for ipv6_address in [*wrapped, (0x2002 << 112) + (int(address) << 80)]:
        assert is_address_permitted(IPv6Address(ipv6_address)) == is_address_permitted(address)


@settings(derandomize=True, deadline=None)
@given(st.ip_addresses(v=4))
def test_non_global_address_is_never_permitted(address):
    assert address.is_global or not is_address_permitted(address)


def test_wildcard_matches_only_subdomains():
    patterns = ["*.example.com", "example.org"]
    for host in ("a.example.com", "a.b.EXAMPLE.com", "example.org."):
        assert matches_host(host, patterns)
    for host in ("example.com", "badexample.com", "a.example.com.test", "a.example.org"):
        assert not matches_host(host, patterns)
