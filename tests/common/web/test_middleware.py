import pytest


@pytest.mark.parametrize("path", ["/runs/", "/absent/", "/api/v1/runs/"])
def test_response_has_content_security_policy(owner_client, path):
    assert owner_client.get(path)["Content-Security-Policy"] == (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "font-src 'self'; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'; "
        "form-action 'self'"
    )
