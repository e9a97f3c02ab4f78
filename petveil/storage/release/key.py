"""The secret behind the pseudonyms, and whether it is the one that made a folder."""

import json
import re
import secrets
from collections.abc import Iterable

from petveil.storage.cohort.layouts.base import patient_code
from petveil.storage.digests import keyed_digest
from petveil.storage.files import Location, StopError
from petveil.storage.release.records import write_durably

KEY_FORMAT = 1
KEY_BYTES = 32
LARGEST_KEY_FILE = 1 << 16
NAMES_KEPT = "none"
#: Release 0.2.0 put a patient's pseudonym in every path that it renamed.
PSEUDONYM = re.compile("[0-9a-f]{12}")
NO_KEY = "the pseudonym key cannot be read; `petveil status` gives the cause"
ANOTHER_KEY = "the output folder was made with another key; `petveil status` gives the cause"


def load_key(path: Location) -> bytes:
    """The key, made on first use."""
    try:
        if not path.exists():
            write_durably(path, json.dumps({"format": KEY_FORMAT, "key": secrets.token_hex(KEY_BYTES)}, indent=1))
        with path.open("rb") as file:
            content = json.loads(file.read(LARGEST_KEY_FILE))
        if content["format"] == KEY_FORMAT and len(key := bytes.fromhex(content["key"])) == KEY_BYTES:
            return key
    except OSError as error:
        message = f"{path}: the pseudonym key cannot be read or made ({error.strerror or error})"
        raise StopError(message, NO_KEY) from error
    except ValueError, KeyError, TypeError:
        pass
    raise StopError(f"{path}: not a pseudonym key of format {KEY_FORMAT}; restore it from a backup", NO_KEY)


def fingerprint(key: bytes | None) -> str:
    """Tells keys apart, and gives none away."""
    return keyed_digest(key, "fingerprint") if key else NAMES_KEPT


def check_key(
    out: Location, path: Location | None, known: str | None, released: Iterable[tuple[str, str, str]]
) -> None:
    """Stop unless the key at `path`, or with None the keeping of names, is what named the folder's files.

    `known` is the fingerprint that the folder recorded. Release 0.2.0 recorded none, so its key is told from
    `released`: each scan's patient, path in the source, and path in the copy.
    """
    files = [] if known else list(released)
    if not known and not files:
        return
    kept_names = (
        known == NAMES_KEPT
        if known
        else not any(PSEUDONYM.search(copy.replace(source, "")) for _, source, copy in files)
    )
    key = load_key(path) if path and not kept_names and path.exists() else None
    if kept_names:
        cause = path and "this folder was made with --keep-names, and without a key; give --keep-names again"
    elif not path:
        cause = "this folder was made with a key, so --keep-names would rename every file; leave it out"
    elif not key:
        cause = (
            f"this folder was made with another key: there is none at {path}; restore it, or name it with --key-file"
        )
    elif fingerprint(key) == known or any(patient_code(key, who) in copy for who, _, copy in files):
        cause = None
    else:
        cause = f"this folder was made with another key than {path}; name the right one with --key-file"
    if cause:
        raise StopError(f"{out}: {cause}. Nothing was changed. To give other names, choose a new --out", ANOTHER_KEY)
