"""Which of a cohort's own pairs a matcher learns from, such that no query is ranked by a model that saw its patient."""

import zlib
from collections import defaultdict
from collections.abc import Sequence

FOLDS = 5
#: With fewer patients who have a pair, what is learned ranks no better than the plain distance.
FEWEST_TO_LEARN_FROM = 30
#: More pairs add time and memory, and next to nothing to the model.
MOST_PAIRS = 2500


def fold_of(patient: str) -> int:
    """By name alone, so that a cohort grown night by night has the folds of a fresh run."""
    return zlib.crc32(patient.encode(errors="surrogatepass")) % FOLDS


def own_pairs(
    queries: Sequence[tuple[str, str]], gallery: Sequence[tuple[str, str]], *, within_studies: bool
) -> list[tuple[int, int]]:
    """The places of two scans of one person, in two lists of (patient, study).

    A query is paired with its patient's next study, and `within_studies` with its own too. The pairs are in the order
    of their names, so it does not matter in which order the scans arrived.
    """
    studies: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for place, (patient, study) in enumerate(gallery):
        studies[patient][study] = place
    pairs = []
    for place, (patient, study) in sorted(enumerate(queries), key=lambda item: item[1]):
        own = studies[patient]
        if within_studies and study in own:
            pairs.append((place, own[study]))
        if others := own.keys() - {study}:
            pairs.append((place, own[min(others, key=lambda other: (other < study, other))]))
    return pairs


def thinned[Pair](pairs: Sequence[Pair]) -> Sequence[Pair]:
    """At most MOST_PAIRS, from all over the list."""
    count = min(len(pairs), MOST_PAIRS)
    return [pairs[n * len(pairs) // count] for n in range(count)]
