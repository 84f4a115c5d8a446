import pytest
from django.core.exceptions import ValidationError

from common.outbound.hosts import matches_authority, normalize_host_pattern


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        (" Example.COM. ", "example.com"),
        ("https://example.com/", "example.com"),
        ("*.example.com:8443", "*.example.com:8443"),
        ("example.com:80", "example.com:80"),
        ("example.com:443", "example.com:443"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("[2001:DB8::1]:8080", "[2001:db8::1]:8080"),
    ],
)
def test_host_pattern_is_normalized(text, pattern):
    assert normalize_host_pattern(text) == normalize_host_pattern(pattern) == pattern


@pytest.mark.parametrize(
    "text", ["", "*", "*.", ".", "a*.com", "a.com/b", "a b", "me@a.com", "a.com:99999", "a\0"]
)
def test_invalid_host_pattern_is_rejected(text):
    with pytest.raises(ValidationError, match="is not a host"):
        normalize_host_pattern(text)


def test_pattern_without_port_matches_only_ports_80_and_443():
    patterns = ["example.com", "*.example.org:8443", "[2001:db8::1]"]
    for authority in (
        "example.com:80",
        "example.com:443",
        "a.example.org:8443",
        "[2001:db8::1]:443",
    ):
        assert matches_authority(patterns, authority)
    for authority in ("example.com:22", "a.example.org", "*.example.com", "[2001:db8::2]:443"):
        assert not matches_authority(patterns, authority)
