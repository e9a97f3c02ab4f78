"""Paths on S3 whose requests are tried again in one place only, and whose names are never read as patterns."""

from contextlib import suppress
from typing import Any, Self

from aiohttp import ClientPayloadError
from botocore.exceptions import IncompleteReadError, ResponseStreamingError
from s3fs import S3FileSystem
from upath.implementations.cloud import S3Path

from petveil.storage.files import confirm_lock

OPTIONS: dict[str, Any] = {
    "use_listings_cache": False,  # other processes write there too
    "default_block_size": 16 << 20,
    "config_kwargs": {"retries": {"total_max_attempts": 10, "mode": "standard"}},
}


class RetryingS3(S3FileSystem):
    #: botocore does the trying again. s3fs's own five tries would multiply its ten, and on a read do so twice.
    retries = 1

    async def _cat_file(self, *arguments: Any, **options: Any) -> bytes:
        """botocore is done with a request once the answer begins, so one that breaks off is asked for again here."""
        with suppress(ClientPayloadError, IncompleteReadError, ResponseStreamingError):
            return await super()._cat_file(*arguments, **options)
        return await super()._cat_file(*arguments, **options)


class S3Location(S3Path):
    __slots__ = ()

    def __new__(cls, *_: Any, **__: Any) -> Self:
        """UPath wants a subclass registered for s3://, which would change the paths of the program that calls us."""
        return object.__new__(cls)

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Any) -> S3FileSystem:
        return RetryingS3(**storage_options)

    def unlink(self, missing_ok: bool = False) -> None:
        """UPath's own would take `pet_[18F]FDG.nii` for `pet_1FDG.nii`, and pass over a refusal to remove it."""
        if not missing_ok:
            self.stat()
        confirm_lock(self)
        self.fs.rm_file(self.path)
