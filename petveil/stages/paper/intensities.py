"""The published Fig. 5: each study's mean SUV and mean HU, before and after each threshold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from petveil.report.paper_summary import Intensities
from petveil.stages.audit.plan import STUDY_VERSION
from petveil.storage.store.groups import DamagedResultError, Group, Store, key_of
from petveil.storage.store.results import ScanResult
from petveil.terms import Modality

SERIES = {"suv": ("filled", "masked"), "hu": ("filled", "masked", "under_pet")}
BINS = 48


def place_of(store: Store, pet: ScanResult, ct: ScanResult) -> tuple[Group, str]:
    group = store.root / "scans" / pet.scan.id / "intensities"
    return group, key_of(STUDY_VERSION, pet.keys["picture"], ct.keys["picture"])


def measure_study(store: Store, pet: ScanResult, ct: ScanResult) -> None:
    """Four of the means were taken while rendering. The fifth needs both scans."""
    from petveil.pipeline.pictures.mask import Slabs, mean_under_mask
    from petveil.storage.store.volume import Volume

    masks, sources = {}, {}
    for unit, result in (("suv", pet), ("hu", ct)):
        scan = store.root / "scans" / result.scan.id
        picture, volume = (scan / "picture").receipt(), (scan / "volume").receipt()
        if not picture or not volume:
            raise DamagedResultError("a stored scan is incomplete")
        masks[unit], sources[unit] = picture.facts["mask"], Volume.of(scan / "volume", volume).source()
    means = {unit: {name: mask[f"mean_{name}"] for name in ("filled", "masked")} for unit, mask in masks.items()}
    means["hu"]["under_pet"] = mean_under_mask(
        Slabs(sources["suv"], Modality.PET), masks["suv"]["threshold"], sources["hu"]
    )
    head = (store.root / "scans" / pet.scan.id / "head").receipt()
    group, key = place_of(store, pet, ct)
    group.write(key, means | {"misses_skin": bool(head and masks["suv"]["threshold"] > head.facts["levels"]["tissue"])})


def histograms(studies: Sequence[dict[str, Any]]) -> dict[str, Intensities]:
    """From each study's means, their distributions, which name no study."""
    found: dict[str, Intensities] = {}
    for unit, names in SERIES.items():
        values = {name: [s[unit][name] for s in studies if s[unit][name] is not None] for name in names}
        edges = np.histogram_bin_edges(np.concatenate(list(values.values())), BINS)
        found[unit] = {
            "edges": edges.tolist(),
            "series": {
                name: {"counts": np.histogram(own, edges)[0].tolist(), "median": float(np.median(own))}
                for name, own in values.items()
                if own
            },
        }
    found["suv"]["threshold_above_soft_tissue"] = sum(study["misses_skin"] for study in studies)
    return found
