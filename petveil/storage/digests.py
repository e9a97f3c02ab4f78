"""Digests of files' content."""

import xxhash

from petveil.storage.files import Location


def content_digest(parts: tuple[Location, ...]) -> str:
    """Quick, for noticing change; the same digest that streaming a NIfTI file gives."""
    digest = xxhash.xxh3_128()
    for part in parts:
        with part.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
