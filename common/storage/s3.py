"""File storage in an S3-compatible bucket, for workers on several hosts."""

import os
from typing import Any

from boto3.exceptions import Boto3Error  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]
from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
from django.core.files import File
from smart_open import s3
from storages.backends.s3 import S3Storage
from storages.utils import safe_join


class BucketStorage(S3Storage):  # type: ignore[misc]
    errors = (Boto3Error, BotoCoreError, ClientError)
    """The exceptions that it raises where file system storage raises OSError."""

    def __init__(self, **options: Any) -> None:
        """Send no optional checksum headers, which many S3-compatible services reject."""
        super().__init__(**options)
        checksum_config = Config(
            request_checksum_calculation=os.getenv(
                "AWS_REQUEST_CHECKSUM_CALCULATION", "when_required"
            ),
            response_checksum_validation=os.getenv(
                "AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required"
            ),
        )
        self.client_config: Config = self.client_config.merge(checksum_config)

    def _open(self, name: str, mode: str = "rb") -> File[bytes]:
        """Open `name` for range reads. S3Storage would download a whole pack to read one chunk."""
        client = self.connection.meta.client
        key = safe_join(self.location, name)
        reader: Any = s3.open(self.bucket_name, key, "rb", client=client, defer_seek=True)
        return File(reader, name)
