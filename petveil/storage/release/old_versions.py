"""A versioned bucket keeps all that is deleted or overwritten. Remove that too."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from petveil.errors import PetveilError
from petveil.storage.files import Location, confirm_lock
from petveil.storage.listing import REQUESTS_AT_ONCE
from petveil.storage.release.records import WITHDRAWALS


def remove_old_versions(out: Location, is_chosen: Callable[[str], bool]) -> int:
    """Remove every version but the current one of the chosen paths below `out`, and count them."""
    if isinstance(out, Path):
        return 0
    bucket, _, folder = out.path.partition("/")
    prefix = f"{folder}/".lstrip("/")

    def remove(version: dict[str, Any]) -> None:
        out.fs.call_s3("delete_object", Bucket=bucket, Key=version["Key"], VersionId=version["VersionId"])

    def listed(kind: str) -> list[dict[str, Any]]:
        return [one for one in _listed(out.fs, bucket, prefix, kind) if is_chosen(one["Key"].removeprefix(prefix))]

    old = None
    try:
        old = [version for version in listed("Versions") if not version["IsLatest"]]
        confirm_lock(out)
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(remove, old))
            # Markers go last, since taking one away first would bring the file back. Their names can name a patient.
            list(pool.map(remove, listed("DeleteMarkers") if old else []))
        if any(not version["IsLatest"] for version in (listed("Versions") if old else ())):
            raise OSError("the server still lists them")
    except OSError as error:
        # A bucket that never had versions needs no right to list them.
        if old is None and not out.fs.call_s3("head_object", Bucket=bucket, Key=prefix + WITHDRAWALS).get("VersionId"):
            return 0
        raise PetveilError(
            f"{out}: the patient is out of the current files and of later runs, but this bucket keeps old versions, "
            f"which still hold their scans and could not be removed ({error}). Allow s3:ListBucketVersions and "
            "s3:DeleteObjectVersion, lift any object lock, and run the same command again"
        ) from None
    return len(old)


def _listed(fs: Any, bucket: str, prefix: str, kind: str) -> Iterator[dict[str, Any]]:
    page: dict[str, Any] = {"IsTruncated": True}
    while page.get("IsTruncated"):
        markers = {name: page[f"Next{name}"] for name in ("KeyMarker", "VersionIdMarker") if page.get(f"Next{name}")}
        page = fs.call_s3("list_object_versions", Bucket=bucket, Prefix=prefix, **markers)
        yield from page.get(kind, [])
