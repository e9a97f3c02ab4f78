"""Digests of files' content."""

import hashlib
import hmac
from collections.abc import Mapping
from typing import Any

import xxhash

from petveil.storage.files import Location


def content_digest(parts: tuple[Location, ...], *, also: Mapping[Location, Any] | None = None) -> str:
    """Quick, for noticing change; the same digest that streaming a NIfTI file gives.

    `also` holds other hashes to feed, by part, which saves fetching a file again.
    """
    digest = xxhash.xxh3_128()
    for part in parts:
        with part.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
                if also and part in also:
                    also[part].update(block)
    return digest.hexdigest()


def sha256_of(path: Location) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def keyed_digest(key: bytes, *texts: str) -> str:
    """What pseudonyms are cut from."""
    return hmac.digest(key, "\0".join(texts).encode(errors="surrogateescape"), "sha256").hex()
