"""MediaPipe's face models (Google, Apache-2.0): where they are kept, how they are fetched, and their digests."""

import hashlib
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from petveil.errors import PetveilError
from petveil.storage.files import locate, write_file


@dataclass(frozen=True)
class Model:
    """`in_package` is its place in the makers' package."""

    in_package: str
    sha256: str

    @property
    def file_name(self) -> str:
        return self.in_package.rpartition("/")[2]

    def is_exactly(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256


MODELS = {
    "near": Model(
        "mediapipe/modules/face_detection/face_detection_short_range.tflite",
        "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8",
    ),
    "far": Model(
        "mediapipe/modules/face_detection/face_detection_full_range_sparse.tflite",
        "2c3728e6da56f21e21a320433396fb06d40d9088f2247c05e5635a688d45dfe1",
    ),
    "mesh": Model(
        "mediapipe/modules/face_landmark/face_landmark.tflite",
        "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
    ),
}
DIGESTS = {name: model.sha256 for name, model in MODELS.items()}
HUB_REPOSITORY = "litert-community/MediaPipe-FaceLandmarker"
HUB_SECONDS = 10
#: Later releases bundle no face model. The wheel is only unpacked, so any platform's will do.
MAKERS_PACKAGE = ("mediapipe==0.10.14", "--python-version=3.12", "--platform=manylinux2014_x86_64")
#: Where `scripts/setup` and the image put them.
INSTALLED = Path(sys.prefix, "share", "petveil", "models")


def default_folder() -> Path:
    from platformdirs import user_cache_path

    return INSTALLED if INSTALLED.is_dir() else user_cache_path("petveil") / "models"


def local_folder(where: str | os.PathLike[str]) -> Path:
    if not isinstance(folder := locate(where), Path):
        raise PetveilError(f"{where}: the face models need a local folder")
    return folder


def load_models(chosen: str | None = None) -> dict[str, bytes]:
    """From the folder that the user chose, which is only ever read; or else from ours, which is filled on first use."""
    folder = default_folder() if chosen is None else local_folder(chosen)
    if chosen is None and not all((folder / model.file_name).exists() for model in MODELS.values()):
        fetch_models(folder)
    models = {}
    for name, model in MODELS.items():
        path, cure = folder / model.file_name, f"to fetch it, run: petveil models {folder}"
        try:
            models[name] = path.read_bytes()
        except OSError as error:
            raise PetveilError(f"{path}: the face model cannot be read ({error.strerror}); {cure}") from None
        if not model.is_exactly(models[name]):
            raise PetveilError(f"{path}: the face model is damaged, or is another version; {cure}")
    return models


def fetch_models(folder: Path) -> None:
    """Make the folder hold each model. Nothing is asked of the network if it does already."""
    wanted = {model.file_name: model for model in MODELS.values() if not _holds(folder, model)}
    if not wanted:
        return
    print(f"Fetching the face models into {folder}", file=sys.stderr)
    causes = []
    for source in (_from_hub, _from_makers_package):
        try:
            fetched = source(wanted)
            if not all(model.is_exactly(fetched[name]) for name, model in wanted.items()):
                raise ValueError("its files are not the ones expected")
            break
        except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
            causes.append(error)
    else:
        raise PetveilError(
            f"the face models cannot be fetched from the hub ({causes[0]}) or with pip ({causes[1]}); on a machine "
            "with a network run `petveil models DIR`, then bring that folder here and give it as --models"
        )
    try:
        for name, content in fetched.items():
            write_file(folder / name, content, private=False)
    except OSError as error:
        raise PetveilError(f"{folder}: {error.strerror}; run `petveil models DIR`, and give DIR as --models") from None


def _holds(folder: Path, model: Model) -> bool:
    path = folder / model.file_name
    return path.is_file() and model.is_exactly(path.read_bytes())


def _from_hub(wanted: Mapping[str, Model]) -> dict[str, bytes]:
    """A plain request, since the hub's own client also reports the machine and its libraries."""
    from urllib.request import urlopen

    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "yes", "true"):
        raise ValueError("HF_HUB_OFFLINE is set")
    hub, fetched = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/"), {}
    for name in wanted:
        with urlopen(f"{hub}/{HUB_REPOSITORY}/resolve/main/{name}", timeout=HUB_SECONDS) as response:
            fetched[name] = response.read()
    return fetched


def _from_makers_package(wanted: Mapping[str, Model]) -> dict[str, bytes]:
    """Through pip, which knows the index, proxy and certificates that the site has set up."""
    with tempfile.TemporaryDirectory() as folder:
        options = ("--quiet", "--disable-pip-version-check", "--no-input", "--no-deps", "--only-binary=:all:")
        command = (sys.executable, "-m", "pip", "download", *options, "--dest", folder, *MAKERS_PACKAGE)
        if (ended := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
            raise OSError(ended.stderr.strip().rpartition("\n")[2])
        (wheel,) = Path(folder).iterdir()
        with zipfile.ZipFile(wheel) as package:
            return {name: package.read(model.in_package) for name, model in wanted.items()}
