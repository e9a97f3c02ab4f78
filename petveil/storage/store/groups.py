"""The Zarr store. Each result is a group whose metadata, written last, is its receipt."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from petveil.errors import PetveilError
from petveil.storage.files import PARTIAL, Location, confirm_lock, write_file
from petveil.storage.listing import REQUESTS_AT_ONCE

if TYPE_CHECKING:
    import numpy as np

    from petveil.storage.store.variables import Variable

FORMAT = 1
METADATA = "zarr.json"


class DamagedResultError(Exception):
    """Something that a receipt lists is missing or corrupt. The receipt is gone now, so another try rebuilds it."""


@dataclass(frozen=True)
class Receipt:
    """`key` stands for all that the result depends on; `files` gives the size of each file that it consists of."""

    key: str
    facts: dict[str, Any]
    files: dict[str, int]


def key_of(*inputs: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(inputs, sort_keys=True).encode())


@dataclass(frozen=True)
class Group:
    location: Location

    def __truediv__(self, name: str) -> Group:
        return Group(self.location / name)

    def attributes(self) -> dict[str, Any] | None:
        try:
            return json.loads(self._read_file(METADATA))["attributes"]
        except FileNotFoundError, NotADirectoryError, ValueError, KeyError:
            return None

    def receipt(self, key: str | None = None, *, whole: bool = True) -> Receipt | None:
        """None unless the result is there, has this key, and (if `whole`) still has every file."""
        found = (self.attributes() or {}).get("receipt")
        if found is None or key not in (None, found["key"]):
            return None
        receipt = Receipt(**found)
        return receipt if not whole or self._has(receipt.files) else None

    def write(
        self,
        key: str,
        facts: dict[str, Any],
        arrays: Mapping[Variable, np.ndarray] | None = None,
        *,
        files: Mapping[str, int] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> Receipt:
        """Replace the group with these arrays; or, given `files` that are already in it, vouch for those."""
        if files is None:
            self.remove()
            files = self._write_arrays(arrays or {})
        receipt = Receipt(key, facts, dict(files))
        self.describe({**(attributes or {}), "receipt": vars(receipt)})
        return receipt

    def describe(self, attributes: Mapping[str, Any]) -> None:
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        write_file(self.location / METADATA, json.dumps(metadata, allow_nan=False))

    def holdings(self, *names: str) -> dict[str, int]:
        """The files of these child results, for a receipt that vouches for them all."""
        files = {}
        for name in names:
            receipt = (self / name).receipt(whole=False)
            if receipt is None:
                raise DamagedResultError(f"the stored {name} is missing")
            files[f"{name}/{METADATA}"] = (self.location / name / METADATA).stat().st_size
            files |= {f"{name}/{path}": size for path, size in receipt.files.items()}
        return files

    def read(self, variable: Variable) -> np.ndarray:
        import zarr

        folder = self.location / variable.name
        with self.reading(variable):
            array = zarr.open_array(folder if isinstance(folder, Path) else _remote(folder), mode="r", zarr_format=3)
            return array.with_config({"read_missing_chunks": False})[...]  # type: ignore[return-value]

    @contextmanager
    def reading(self, variable: Variable) -> Iterator[Receipt]:
        """A missing chunk must not read as zeros, which are water in a CT and a perfect match in the matrix."""
        receipt = self.receipt()
        if receipt is None:
            raise DamagedResultError(f"the stored {variable.name} are incomplete")
        try:
            yield receipt
        except (ValueError, KeyError, TypeError, RuntimeError) as error:
            self.withdraw()
            raise DamagedResultError(f"the stored {variable.name} are corrupt: {error}") from None

    def children(self) -> list[str]:
        try:
            if isinstance(self.location, Path):
                names = os.listdir(self.location)  # noqa: PTH208 (far faster than pathlib)
            else:
                paths = self.location.fs.ls(self.location.path, detail=False)
                names = [path.rpartition("/")[2] for path in paths if path != self.location.path]
        except FileNotFoundError, NotADirectoryError:
            return []
        return sorted(name for name in names if name and not name.endswith((METADATA, PARTIAL)))

    def keep_only(self, names: Iterable[str]) -> None:
        for name in set(self.children()) - set(names):
            (self / name).remove()

    def withdraw(self) -> None:
        if isinstance(self.location, Path):
            with suppress(FileNotFoundError, NotADirectoryError):
                (self.location / METADATA).unlink()
        else:
            confirm_lock(self.location)
            with suppress(FileNotFoundError):
                self.location.fs.rm_file(f"{self.location.path}/{METADATA}")

    def remove(self) -> None:
        self.withdraw()
        remove_folder(self.location)

    def _read_file(self, name: str) -> bytes:
        if not isinstance(self.location, Path):
            return self.location.fs.cat_file(f"{self.location.path}/{name}")
        with open(f"{self.location}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()

    def _write_arrays(self, arrays: Mapping[Variable, np.ndarray]) -> dict[str, int]:
        if not arrays:
            return {}
        from petveil.storage.store.chunks import array_metadata, encoded

        files = {}
        for variable, given in arrays.items():
            values = variable.checked(given)
            chunk = tuple(max(1, length) for length in values.shape)
            files[f"{variable.name}/{METADATA}"] = array_metadata(values.shape, values.dtype, variable.dims, chunk)
            if values.size:
                files[f"{variable.name}/c{'.0' * values.ndim}"] = encoded(values)
        for path, content in files.items():
            write_file(self.location / path, content)
        return {path: len(content) for path, content in files.items()}

    def _has(self, files: Mapping[str, int]) -> bool:
        if not isinstance(self.location, Path):
            found = self.location.fs.find(self.location.path, detail=True) if files else {}
            return all(
                found.get(f"{self.location.path}/{path}", {}).get("size") == size for path, size in files.items()
            )
        folder = str(self.location)
        try:
            # A rerun does little else, and pathlib would triple its time.
            return all(os.stat(f"{folder}/{path}").st_size == size for path, size in files.items())  # noqa: PTH116
        except FileNotFoundError, NotADirectoryError:
            return False


def remove_folder(folder: Location) -> None:
    """A stray file where a folder should be, such as a file browser leaves, goes too."""
    if isinstance(folder, Path):
        if folder.is_dir():
            shutil.rmtree(folder)
        else:
            folder.unlink(missing_ok=True)
    elif keys := folder.fs.find(folder.path):
        confirm_lock(folder)
        # Key by key, since s3fs's bulk removal reads names as patterns and passes over failures.
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(folder.fs.rm_file, keys))


def _remote(folder: Any) -> Any:
    from zarr.storage import FsspecStore

    filesystem = type(folder.fs)(asynchronous=True, **folder.storage_options)
    return FsspecStore(filesystem, read_only=True, path=folder.path)


@dataclass(frozen=True)
class Store:
    """`secret` makes the opaque ids under which patients appear outside the output folder."""

    root: Group
    secret: str

    @classmethod
    def open(cls, out: Location, *, create: bool = False) -> Store:
        root = Group(out / "store.zarr")
        stamp = (root.attributes() or {}).get("petveil")
        if stamp is None:
            if not create:
                raise PetveilError(f"{out}: holds no petveil store; give the folder that --out named")
            if (root.location / METADATA).exists():
                raise PetveilError(f"{root.location}: not a petveil store, or damaged; choose another output folder")
            stamp = {"format": FORMAT, "secret": secrets.token_hex(16)}
            root.describe({"petveil": stamp})
        if stamp["format"] > FORMAT:
            raise PetveilError(
                f"{root.location}: made by a newer petveil (format {stamp['format']}); upgrade to open it"
            )
        return cls(root, stamp["secret"])

    def section(self, *names: str) -> Group:
        """A group that only holds others, made if need be."""
        group = self.root
        for name in names:
            group = group / name
            if group.attributes() is None:
                group.describe({})
        return group

    def each[Found](self, look_up: Callable[[Any], Found], items: Iterable[Any]) -> list[Found]:
        """Small reads of the store, overlapped where each is a request."""
        if isinstance(self.root.location, Path):
            return list(map(look_up, items))
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(look_up, items))

    def alias(self, patient: str) -> str:
        import hmac

        return "patient-" + hmac.new(self.secret.encode(), ascii(patient).encode(), "sha256").hexdigest()[:10]
