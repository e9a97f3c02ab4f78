"""The record of who signed a release, and whether that still holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256

from petveil.storage.digests import sha256_of
from petveil.storage.files import Location
from petveil.storage.release import manifest
from petveil.storage.release.records import SIGNATURES, read_record, record_names, write_durably, write_record
from petveil.storage.release.review.decisions import decision_names

NAME = re.compile(r"\d{4,}-\d{4}-\d\d-\d\d\.json")


@dataclass(frozen=True)
class Signature:
    """`manifest`, `decisions` and `page` are the SHA-256 of what was signed, and of the printable record."""

    number: int
    by: str
    date: str
    manifest: str
    decisions: str
    page: str = ""

    def file(self, out: Location, ending: str = ".html") -> Location:
        return out / SIGNATURES / f"{self.number:04}-{self.date[:10]}{ending}"


def latest_signature(out: Location) -> Signature | None:
    names = record_names(out / SIGNATURES, NAME)
    record = read_record(out / SIGNATURES / max(names, key=lambda name: (len(name), name))) if names else None
    return Signature(**record) if record else None


def write_signature(out: Location, signature: Signature, page: str) -> None:
    """The page comes first, so that no signature is without one."""
    write_durably(signature.file(out), page)
    write_record(signature.file(out, ".json"), vars(signature) | {"page": sha256_of(signature.file(out))})


def manifest_digest(out: Location) -> str | None:
    return _digest_of(out / manifest.NAME)


def decisions_digest(names: list[str]) -> str:
    return sha256(" ".join(sorted(names)).encode()).hexdigest()


def why_void(out: Location, signature: Signature) -> str | None:
    """As far as the records show. Only `verify` reads the released files."""
    if decisions_digest(decision_names(out)) != signature.decisions:
        return "the decisions have changed since"
    if manifest_digest(out) != signature.manifest:
        return "the release has changed since"
    if _digest_of(signature.file(out)) != signature.page:
        return "its printable record was edited or removed"
    return None


def erase_pages(out: Location, is_chosen: Callable[[str], bool]) -> int:
    """Remove the printable records whose text is chosen, and count them. Who signed, and when, stays."""
    pages = [out / SIGNATURES / name for name in record_names(out / SIGNATURES, re.compile(r".*\.html"))]
    chosen = [page for page in pages if is_chosen(page.read_bytes().decode(errors="replace"))]
    for page in chosen:
        page.unlink()
    return len(chosen)


def _digest_of(path: Location) -> str | None:
    try:
        return sha256_of(path)
    except FileNotFoundError:
        return None
