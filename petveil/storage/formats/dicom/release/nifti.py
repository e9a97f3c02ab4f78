"""Turn a released series into NIfTI: with a sidecar, a PET's SUV, and a file for each of a mask's labels."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from petveil.storage.files import Location, write_json
from petveil.storage.formats import open_image, write_like
from petveil.storage.formats.base import Image, Slab
from petveil.storage.formats.dicom.image import MaskImage, VolumeImage, painted
from petveil.storage.formats.dicom.masks import Drawn
from petveil.storage.formats.dicom.series import Series
from petveil.storage.formats.dicom.suv import suv_factors
from petveil.terms import Modality


def write_as_nifti(folder: Location, series: Series, stem: str, fields: dict[str, Any]) -> list[str]:
    """Beside the series' files in `folder`. Gives the new files' names. `fields` go into the sidecar."""
    images: dict[str, Image]
    if series.frames:
        images = {stem: (volume := VolumeImage(folder, series, real=True))}
        if series.modality == Modality.PET:
            factors, why_not = suv_factors(volume.scan)
            if why_not:
                fields = fields | {"SUVUnknownBecause": why_not}
            else:
                images["SUV"] = VolumeImage(folder, series, factors=factors)
    else:
        images = {stem: (mask := MaskImage(folder, series))}
        files = {}
        for drawn in mask.drawn:
            value, name = mask.values[drawn.label.number], re.sub(r"\W", "_", drawn.label.name)
            images[own := f"mask-{value}_{name}"] = _OneLabel(mask, drawn)
            files[value] = f"{own}.nii.gz"
        described = (
            {"Name": label.name, "Role": label.role, "Value": label.value, "Frame": label.frame}
            | ({"File": files[label.value]} if label.value in files else {})
            for label in mask.layout.labels
        )
        fields = fields | {"Labels": list(described)}
    for name, image in images.items():
        _write(image, folder / f"{name}.nii.gz")
    write_json(folder / f"{stem}.json", dict(sorted(fields.items())), private=False)
    return [*(f"{name}.nii.gz" for name in images), f"{stem}.json"]


class _OneLabel(Image):
    def __init__(self, mask: MaskImage, drawn: Drawn) -> None:
        self.layout, self._drawn = replace(mask.layout, frames=1, dtype=np.dtype("u1"), labels=()), drawn

    def slabs(self) -> Iterator[Slab]:
        return ((0, start, slab) for start, slab in painted(self.layout, [(self._drawn, 1)]))


def _write(image: Image, target: Location) -> None:
    written, read = xxhash.xxh3_128(), xxhash.xxh3_128()

    def hashed(slabs: Iterable[Slab]) -> Iterator[np.ndarray]:
        for _, _, values in slabs:
            written.update(values.data)
            yield values

    write_like(image, (target,), hashed(image.slabs()))
    with open_image((target,)) as copy:
        for _, _, values in copy.slabs():
            read.update(values.data)
    if copy.hidden or read.digest() != written.digest():
        raise OSError("the NIfTI file did not read back as it was written")
