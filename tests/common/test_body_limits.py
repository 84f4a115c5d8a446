import asyncio
import json

import httpx2
import pytest

from config.asgi import application

MEGABYTE = bytes(2**20)


@pytest.mark.parametrize(
    ("headers", "megabytes_read"), [([(b"content-length", b"9000000000")], 0), ([], 52)]
)
def test_oversized_body_is_rejected_without_being_fully_read(headers, megabytes_read):
    received, sent = [], []

    async def receive():
        received.append({"type": "http.request", "body": MEGABYTE, "more_body": True})
        return received[-1]

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": "/api/v1/media/", "headers": headers}
    asyncio.run(application(scope, receive, send))

    start, body = sent
    assert (start["status"], len(received)) == (413, megabytes_read)
    assert b"limit of 50 MB" in body["body"]


def test_chunked_body_without_content_length_is_parsed(transactional_db, api, project):
    async def stream_body():
        for character in json.dumps({"project": str(project.id), "title": "Prices"}):
            yield character.encode()

    async def post_document():
        headers = {"Authorization": f"Bearer {api.token}", "Content-Type": "application/json"}
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(application)) as client:
            url = "http://localhost/api/v1/documents/"
            return await client.post(url, content=stream_body(), headers=headers)

    assert asyncio.run(post_document()).json()["title"] == "Prices"
