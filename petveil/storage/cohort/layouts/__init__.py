"""The ways in which cohorts are filed. Each layout reads a path, and names the file that is released from it."""

from collections import defaultdict
from collections.abc import Iterable

from petveil.storage.cohort.layouts.autopet import AutoPet
from petveil.storage.cohort.layouts.base import Layout, Place, Source
from petveil.storage.cohort.layouts.bids import Bids, BidsDerivative
from petveil.storage.cohort.layouts.filed_apart import with_their_scans
from petveil.storage.cohort.layouts.loose import Loose
from petveil.storage.cohort.layouts.nnunet import NnUnet, nnunet_path

LOOSE = Loose()
LAYOUTS: tuple[Layout, ...] = (NnUnet(), Bids(), AutoPet(), BidsDerivative(), LOOSE)


def layout_of(path: str) -> Layout:
    """Each file follows the first layout that it fits, so a stray file does not upset the rest."""
    return next(layout for layout in LAYOUTS if layout.fits(path))


def place_files(paths: Iterable[str], source: Source) -> dict[str, Place]:
    by_layout = defaultdict(list)
    for path in paths:
        by_layout[layout_of(nnunet_path(path, source.name))].append(path)
    places: dict[str, Place] = {}
    for layout, own in by_layout.items():
        places |= layout.place(own, source)
    return with_their_scans(places)
