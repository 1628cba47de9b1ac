"""This module puts an export in S3, where an object appears only once it is whole.

DuckDB is not left to do that: when its COPY fails, it deletes the old object and uploads the part that it had written.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import boto3
import botocore
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from lakemill.v1.exports_pb2 import Export
from lakemill.v1.session_pb2 import FAULT_KIND_TRANSIENT
from lakemill_common.lake_settings import LakeSettings
from lakemill_runner.faults import FaultError, refusal
from lakemill_runner.session.exports.files import files_in, not_empty
from lakemill_runner.session.exports.formats import write_file
from lakemill_runner.session.unit_of_work import UnitOfWork


class S3Objects:
    """This target is an object, or the objects under a prefix."""

    def __init__(self, export: Export, settings: LakeSettings) -> None:
        self._export, s3 = export, settings.s3
        self._bucket, _, self._key = export.path.removeprefix("s3://").rstrip("/").partition("/")
        scheme = "http" if s3.get("USE_SSL") == "false" else "https"
        config = Config(
            # With no keys and no role, the library would go looking for some over the network.
            signature_version=None if s3.keys() & {"KEY_ID", "PROVIDER"} else botocore.UNSIGNED,
            s3={"addressing_style": "path" if s3.get("URL_STYLE") == "path" else "auto"},
            # Many servers other than AWS's refuse its newer checksums.
            request_checksum_calculation="when_required",
            connect_timeout=10,
            retries={"mode": "standard"},
        )
        self._client = boto3.client(
            "s3",
            endpoint_url=f"{scheme}://{s3['ENDPOINT']}" if "ENDPOINT" in s3 else None,
            region_name=s3.get("REGION", "us-east-1"),
            aws_access_key_id=s3.get("KEY_ID"),
            aws_secret_access_key=s3.get("SECRET"),
            aws_session_token=s3.get("SESSION_TOKEN"),
            verify=settings.storage_ca or None,
            config=config,
        )

    def exists(self) -> bool:
        return bool(self._first(f"{self._key}/") if self._export.adds_to_folder else self.stamp())

    def stamp(self) -> str:
        first = self._first(self._key)
        return first["ETag"] if first.get("Key") == self._key else ""

    def write(self, work: UnitOfWork) -> int:
        with tempfile.TemporaryDirectory(dir=work.scratch) as folder:
            prefix, slash, name = self._key.rpartition("/")
            rows = write_file(work, self._export, staged := Path(folder) / name)
            if staged.is_dir() and not self._export.adds_to_folder and self._first(f"{self._key}/"):
                raise not_empty(self._export)
            for path in files_in(Path(folder)):
                with self._explaining():
                    self._client.upload_file(str(path), self._bucket, f"{prefix}{slash}{path.relative_to(folder)}")
        return rows

    def _first(self, prefix: str) -> dict[str, str]:
        with self._explaining():
            listed = self._client.list_objects_v2(Bucket=self._bucket, Prefix=prefix, MaxKeys=1)
        return next(iter(listed.get("Contents", ())), {})

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (ClientError, boto3.exceptions.Boto3Error) as error:
            raise refusal(f"cannot write {self._export.path}: {error}") from None
        except BotoCoreError as error:
            # The server did not answer, so the object may have arrived.
            raise FaultError.of(FAULT_KIND_TRANSIENT, f"cannot reach {self._export.path}: {error}") from None
