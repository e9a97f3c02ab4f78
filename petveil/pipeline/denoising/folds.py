"""Which patients a model may learn from. Everything goes by patient, so no one's other studies leak across."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from petveil.errors import PetveilError

FOLDS = 5


def assign_folds(
    patients: Iterable[str], assigned: Mapping[str, int] | None = None, *, folds: int = FOLDS, seed: int = 0
) -> dict[str, int]:
    """Give each patient a fold from 0 to `folds` - 1. Fold k is denoised by a model trained on the other folds.

    Store the result and pass it back as `assigned`: those patients keep their fold, and each newcomer joins the
    smallest. No model has seen a newcomer, so nothing needs retraining, unless their fold was empty until now.
    Assigned patients who are absent stay in the result, so that on their return they do not meet a model that saw them.
    The order of `patients`, and repeats among them, do not matter. Fewer patients than folds leave some folds empty.
    """
    present, result = set(patients), dict(assigned or {})
    if folds < 2:
        raise PetveilError(f"Cross-validation needs at least 2 folds, not {folds}.")
    if any(fold not in range(folds) for fold in result.values()):
        raise PetveilError(f"Patients were already dealt into more than {folds} folds. Keep that number, or retrain.")
    sizes = Counter(result[patient] for patient in present & result.keys())
    for patient in _shuffled(present - result.keys(), f"fold {seed}"):
        result[patient] = min(range(folds), key=sizes.__getitem__)
        sizes[result[patient]] += 1
    if len(present) - max(sizes.values(), default=0) < 2:
        raise PetveilError(
            f"Too few patients to train the deep denoiser: {len(present)}. Outside each fold it needs one to learn "
            "from and one to validate on. Add patients, or use weights trained on another cohort."
        )
    return result


def validation_split(patients: Sequence[str], share: float, *, seed: int = 0) -> np.ndarray:
    """Given each picture's patient, which to validate on: those of `share` of the patients, never none or all."""
    people = _shuffled(set(patients), f"validation {seed}")
    if len(people) < 2:
        raise PetveilError(
            f"Training needs a PET and a CT of at least 2 patients, to learn from and validate on, not {len(people)}."
        )
    chosen = set(people[: min(max(round(share * len(people)), 1), len(people) - 1)])
    return np.array([patient in chosen for patient in patients])


def _shuffled(patients: Iterable[str], salt: str) -> list[str]:
    # Names often follow the date or the site, which a fold should not.
    return sorted(patients, key=lambda patient: hashlib.sha256(f"{salt} {patient!a}".encode()).digest())
