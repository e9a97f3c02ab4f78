"""Turn a study's files into the pictures that readers see: pixels alone, upright and square."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageOps
import xxhash

from petveil.errors import PetveilError, ScanError
from petveil.readers.rating.study import Image, Study, resolve
from petveil.storage.cohort.scans import parts_of
from petveil.storage.formats import FORMATS, format_of, open_image

LONGEST_SIDE = 2048
LARGEST_VOLUME = 4 << 30
PLANES = ("sagittal", "coronal", "axial")  # across the R, A and S axes
UNKNOWN_FILE = f"not a {', '.join(one.name for one in FORMATS)}, PNG or JPEG file"
Region = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Picture:
    """Grey or RGB bytes. The region is left, top, width and height, as shares of the picture."""

    pixels: np.ndarray
    region: Region | None = None

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(repr((self.pixels.shape, self.region)).encode() + self.pixels.tobytes())

    def png(self) -> bytes:
        """Made from the bare array, so it holds nothing of the source file's metadata."""
        file = io.BytesIO()
        PIL.Image.fromarray(self.pixels).save(file, "PNG", compress_level=3)
        return file.getvalue()


class Painter:
    """Draws a study's images. It keeps the last volume and mask, so slices of one file cost one read.

    With `one_scale` a crop is exactly its size. Without, it grows to hold the region and shrinks to fit the slice.
    """

    def __init__(self, study: Study, study_file: Path, *, one_scale: bool = True) -> None:
        self._one_scale = one_scale
        self._study = study
        self._study_file = study_file
        self._read_volume = lru_cache(maxsize=2)(_read_volume)

    def stamp(self, image: Image) -> str:
        """Changes whenever the picture may have changed, and reads no voxel."""
        named = [self._file(path) for path in (image.path, image.mask) if path]
        files = self._attempt(image, lambda: [part.stat() for path in named for part in _parts(path)])
        facts = [(file.st_size, file.st_mtime_ns, file.st_ctime_ns, file.st_ino) for file in files]
        settings = (image, facts, self._study.window, self._study.level, self._study.crop_mm)
        return xxhash.xxh3_128_hexdigest(repr((*settings, "one scale") if self._one_scale else settings).encode())

    def draw(self, image: Image) -> Picture:
        draw = self._draw_slice if format_of(image.path) else self._draw_photo
        return self._attempt(image, lambda: draw(image))

    def _attempt(self, image: Image, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (OSError, ValueError, EOFError, SyntaxError, ScanError, PIL.Image.DecompressionBombError) as error:
            cause = UNKNOWN_FILE if isinstance(error, PIL.UnidentifiedImageError) else error
            raise PetveilError(f"{self._study_file}: image {image.id!r} ({image.path}): {cause}") from error

    def _file(self, path: str) -> Path:
        return resolve(path, self._study_file.parent)

    def _window(self, values: np.ndarray, image: Image) -> np.ndarray:
        window = image.window or self._study.window
        level = self._study.level if image.level is None else image.level
        if window is None or level is None:
            raise ValueError("needs a window and a level, such as window = 400 and level = 40 for liver CT")
        grey = np.nan_to_num(np.clip((values - level) / window + 0.5, 0, 1))
        pixels = np.rint(grey * 255).astype(np.uint8)
        if pixels.min() == pixels.max():
            raise ValueError(f"is blank at window {window:g} and level {level:g}")
        return pixels

    def _draw_photo(self, image: Image) -> Picture:
        with PIL.Image.open(self._file(image.path), formats=["PNG", "JPEG"]) as file:
            photo = PIL.ImageOps.exif_transpose(file)
        deep = photo.mode.startswith("I")
        for setting in ("plane", "slice", "frame", "mask", "crop_mm", *(() if deep else ("window", "level"))):
            if getattr(image, setting) is not None:
                raise ValueError(f"{setting} does not apply to this kind of file")
        if self._study.crop_mm and self._one_scale and not image.guide_only:
            raise ValueError(
                "has no size in mm, so it cannot be shown at the scale of crop_mm; give that to each volume"
            )
        if deep:
            pixels = self._window(np.asarray(photo, np.float32), image)
        else:
            flat = PIL.Image.alpha_composite(PIL.Image.new("RGBA", photo.size, "black"), photo.convert("RGBA"))
            pixels = np.asarray(flat.convert("L" if PIL.Image.getmodebase(photo.mode) == "L" else "RGB"))
        marked = _mark(photo.size, image.region).T if image.region else None
        return Picture(_square(pixels, 1, 1), _bounds(marked))

    def _draw_slice(self, image: Image) -> Picture:
        volume = self._read_volume(self._file(image.path), image.frame)
        shape = volume.stored.shape
        flat_axes = [axis for axis in range(3) if shape[axis] == 1]
        world_axes = list(volume.turn[:, 0])
        across = (
            flat_axes[0] if flat_axes and not image.plane else world_axes.index(PLANES.index(image.plane or "axial"))
        )
        index, marked = image.slice, None
        if image.mask:
            labels = self._read_volume(self._file(image.mask), None).on_grid_of(volume)
            inside: np.ndarray = labels == image.label if image.label else labels > 0
            areas = inside.sum(axis=tuple({0, 1, 2} - {across}))
            index = int(areas.argmax()) if index is None else index
            if index < len(areas) and not areas[index]:
                raise ValueError("its mask marks nothing" + (f" in slice {index}" if areas.any() else ""))
        if index is None and shape[across] == 1:
            index = 0
        if index is None or index >= shape[across]:
            raise ValueError(f"needs a slice from 0 to {shape[across] - 1}, or a mask to choose it")
        layer = (slice(None),) * across + (index,)
        if image.mask:
            marked = inside[layer]
        elif image.region:
            marked = _mark(shape[:across] + shape[across + 1 :], image.region)

        values = volume.upright(volume.stored[layer] * np.float64(volume.slope) + volume.offset, across)
        marked = None if marked is None else volume.upright(marked, across)
        height, width, drop = volume.pixel(across)
        if abs(drop) * values.shape[1] > 0.5:
            values, marked = _unshear(values, drop), None if marked is None else _unshear(marked, drop) >= 0.5
        if crop_mm := image.crop_mm or self._study.crop_mm:
            sides = (max(round(crop_mm / height), 1), max(round(crop_mm / width), 1))
            if self._one_scale:
                _check_fits(marked, sides, (height, width), crop_mm)
                values, marked = _pad(values, sides, np.nan), None if marked is None else _pad(marked, sides, False)
            kept = _crop(values.shape, marked, sides)
            values, marked = values[kept], None if marked is None else marked[kept]
        return Picture(_square(self._window(values, image), height, width), _bounds(marked))


@dataclass(frozen=True, eq=False)
class _Volume:
    """Voxels in the file's own order, in which users count slices. `turn` takes them to RAS."""

    stored: np.ndarray
    slope: float
    offset: float
    affine: np.ndarray
    turn: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def upright(self, layer: np.ndarray, across: int) -> np.ndarray:
        """As radiologists view it: the patient's right, or else front, on the left; head, or else front, on top."""
        from nibabel.orientations import apply_orientation

        ras = apply_orientation(np.expand_dims(layer, across), self.turn).squeeze(self.turn[across, 0])
        return ras.T[::-1, ::-1]

    def pixel(self, across: int) -> tuple[float, float, float]:
        """An upright layer's pixel: height and width in mm, and the rows that a tilted gantry drops it by a column."""
        axes = [axis for axis in np.argsort(self.turn[:, 0]) if axis != across]
        right, down = (-self.turn[axis, 1] * self.affine[:3, axis] for axis in axes)
        drop = right @ down / (down @ down)
        return float(np.linalg.norm(down)), float(np.linalg.norm(right - drop * down)), float(drop)

    def on_grid_of(self, other: _Volume) -> np.ndarray:
        from nibabel.orientations import apply_orientation, inv_ornt_aff, ornt_transform

        turn = ornt_transform(self.turn, other.turn)
        stored = apply_orientation(self.stored, turn)
        affine = self.affine @ inv_ornt_aff(turn, self.stored.shape)
        if stored.shape != other.stored.shape or not np.allclose(affine, other.affine, atol=other.spacing.min() / 100):
            raise ValueError("its mask lies on another grid; resample the mask to the image")
        return stored if (self.slope, self.offset) == (1, 0) else np.rint(stored * self.slope + self.offset)


def _parts(path: Path) -> tuple[Path, ...]:
    """A data file must lie in its header's folder, or below it."""
    path.stat()
    return tuple(path.parent / part for part in parts_of(path)) if format_of(path.name) else (path,)


def _read_volume(path: Path, frame: int | None) -> _Volume:
    from nibabel.orientations import io_orientation

    try:
        with open_image(_parts(path), as_scan=False) as file:
            layout = file.layout
            if layout.size > LARGEST_VOLUME:
                raise ValueError(f"{path.name} holds more than the limit of {LARGEST_VOLUME >> 30} GiB")
            turn = io_orientation(np.nan_to_num(layout.affine))
            if np.isnan(turn).any() or not np.isfinite(layout.affine).all():
                raise ValueError(f"{path.name} has no usable orientation")
            if (frame is None and layout.frames > 1) or (frame or 0) >= layout.frames:
                raise ValueError(f"{path.name} needs a frame from 0 to {layout.frames - 1}")
            stored = np.empty(layout.lattice.shape, layout.dtype)
            for number, start, slab in file.slabs():
                if number == (frame or 0):
                    stored[start : start + len(slab)] = slab
    except ScanError as error:
        raise ValueError(f"{path.name}: {error}") from error
    return _Volume(stored.T, layout.slope, layout.intercept, layout.affine, turn.astype(int))


def _mark(shape: tuple[int, ...], corners: tuple[int, int, int, int]) -> np.ndarray:
    x0, y0, x1, y1 = corners
    if not (x0 <= x1 < shape[0] and y0 <= y1 < shape[1]):
        raise ValueError(f"region must be [x0, y0, x1, y1], the first and last corner within {shape[0]} × {shape[1]}")
    marked = np.zeros(shape, bool)
    marked[x0 : x1 + 1, y0 : y1 + 1] = True
    return marked


def _extent(marked: np.ndarray) -> list[tuple[int, int]]:
    return [(int(indices.min()), int(indices.max()) + 1) for indices in marked.nonzero()]


def _bounds(marked: np.ndarray | None) -> Region | None:
    if marked is None:
        return None
    (top, bottom), (left, right) = _extent(marked)
    rows, columns = marked.shape
    return left / columns, top / rows, (right - left) / columns, (bottom - top) / rows


def _unshear(layer: np.ndarray, drop: float) -> np.ndarray:
    """Move each column down to where it lies in the patient. The corners that this opens are NaN."""
    rows, columns = layer.shape
    shifts = drop * np.arange(columns)
    shifts -= shifts.min()
    wanted = np.arange(rows + np.ceil(shifts.max()))
    moved = (np.interp(wanted, np.arange(rows) + shifts[c], layer[:, c], np.nan, np.nan) for c in range(columns))
    return np.column_stack(list(moved))


def _check_fits(marked: np.ndarray | None, sides: tuple[int, int], pixel: tuple[float, float], crop_mm: float) -> None:
    lengths = np.diff(_extent(marked)).ravel() if marked is not None else np.zeros(2)
    if (lengths > sides).any():
        raise ValueError(
            f"its region is {np.ceil((lengths * pixel).max()):g} mm across, and crop_mm is {crop_mm:g}; "
            "raise crop_mm for all images, so that their sizes compare"
        )


def _pad(layer: np.ndarray, sides: tuple[int, int], blank: float) -> np.ndarray:
    """Centre a slice that is smaller than its crop."""
    if sides[0] * sides[1] > max(layer.size, (4 * LONGEST_SIDE) ** 2):
        raise ValueError("crop_mm is many times the size of its slice")
    lacking = np.maximum(np.subtract(sides, layer.shape), 0)
    return np.pad(layer, np.column_stack([lacking // 2, lacking - lacking // 2]), constant_values=blank)


def _crop(shape: tuple[int, ...], marked: np.ndarray | None, sides: tuple[int, int]) -> tuple[slice, ...]:
    """A box about the region, or else the centre. It moves to stay in the slice, and grows to hold the region."""
    extent = [(size // 2, size // 2 + 1) for size in shape] if marked is None else _extent(marked)
    box = []
    for size, (first, last), side in zip(shape, extent, sides, strict=True):
        length = min(max(side, last - first), size)
        start = min(max((first + last - length) // 2, 0), size - length)
        box.append(slice(start, start + length))
    return tuple(box)


def _square(pixels: np.ndarray, height: float, width: float) -> np.ndarray:
    """Resample pixels of this height and width into square ones, no more of them than a screen shows."""
    extent = np.array([pixels.shape[1] * width, pixels.shape[0] * height])
    columns, rows = np.rint(extent / max(min(height, width), extent.max() / LONGEST_SIDE)).clip(1).astype(int)
    return np.asarray(PIL.Image.fromarray(pixels).resize((columns, rows), PIL.Image.Resampling.BILINEAR))
