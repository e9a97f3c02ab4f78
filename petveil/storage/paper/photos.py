"""Find and decode photos. They are nameless: nothing here puts a file's name into a result or an error."""

import hmac
import io
import warnings
from typing import TYPE_CHECKING

from petveil.errors import PetveilError
from petveil.storage.files import Location, is_storage_error
from petveil.storage.listing import is_folder, list_files
from petveil.storage.store.groups import Store

if TYPE_CHECKING:
    import numpy as np

ENDINGS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png")
MOST_PHOTOS = 1_000_000
LARGEST_FILE = 128 << 20
MOST_PIXELS = 64e6
LONGEST_SIDE = 1024


def find_photos(folder: Location, store: Store) -> tuple[dict[str, str], int]:
    """The photos' paths, by opaque keys that change when a file does; and how many other files there are."""
    try:
        if not is_folder(folder):
            raise PetveilError(f"{folder}: --photos takes a folder of JPEG and PNG files, and this is one file")
        files = list_files(folder)
    except FileNotFoundError:
        raise PetveilError(f"{folder}: there is no such folder of photos") from None
    except Exception as error:
        if not is_storage_error(error):
            raise
        raise PetveilError(f"{folder}: the photos cannot be listed ({type(error).__name__})") from None
    photos = {
        hmac.digest(store.secret.encode(), ascii((path, entry.stamp)).encode(), "sha256")[:10].hex(): path
        for path, entry in files.items()
        if path.lower().endswith(ENDINGS) and not entry.fault
    }
    if not 0 < len(photos) <= MOST_PHOTOS:
        raise PetveilError(f"{folder}: holds {len(photos):,} JPEG or PNG files; give from 1 to {MOST_PHOTOS:,}")
    return photos, len(files) - len(photos)


def read_photo(path: Location) -> np.ndarray | None:
    """Upright 8-bit RGB, on white where it was transparent. None if it is no JPEG or PNG, damaged, or too large."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except FileNotFoundError, PermissionError:
        return None
    except Exception as error:  # another try may work, but the message would name the file
        raise OSError(f"a photo could not be fetched ({type(error).__name__})") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            return _decode(content) if len(content) <= LARGEST_FILE else None
    except Exception:  # Pillow's decoders each have their own errors
        return None


def _decode(content: bytes) -> np.ndarray | None:
    import numpy as np
    from PIL import Image, ImageOps

    image: Image.Image = Image.open(io.BytesIO(content), formats=("JPEG", "PNG"))
    image.draft(None, (LONGEST_SIDE // 2, LONGEST_SIDE // 2))
    if image.width * image.height > MOST_PIXELS:
        return None
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "I;16":  # Pillow would clip it to 8 bits, not scale it
        image = Image.fromarray((np.asarray(image) >> 8).astype("u1"))
    if image.mode not in ("RGB", "RGBA") or "transparency" in image.info:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BILINEAR)
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return np.asarray(image)
