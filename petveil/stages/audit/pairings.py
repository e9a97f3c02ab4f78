"""Matching beyond a PET and its CT: MR against either, and one visit against another in any modality."""

from collections.abc import Sequence

from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.report.matching_summary import PairingRates
from petveil.report.summary import MatchRates
from petveil.settings import Settings
from petveil.stages.audit.comparisons import (
    FEWEST_PATIENTS,
    Comparison,
    Match,
    Pairing,
    contenders,
    side_of,
    summarise,
    with_examples,
)
from petveil.stages.audit.summary import why_not_learned
from petveil.storage.store.results import ScanResult
from petveil.terms import Modality

#: The sharper kind of scan is the gallery.
OTHER_PAIRINGS = (
    Pairing(Modality.MR, Modality.CT),
    Pairing(Modality.PET, Modality.MR),
    *(Pairing(modality, modality) for modality in (Modality.PET, Modality.CT, Modality.MR)),
)


def other_comparisons(results: Sequence[ScanResult], settings: Settings) -> list[Comparison]:
    """Of each pairing in which some patient can be found. Landmarks are left out, as they find next to no one."""
    matchers = [MATCHERS[name] for name in settings.matchers if not MATCHERS[name].uses_landmarks]
    scans = {modality: contenders(results, modality) for modality in (Modality.PET, Modality.CT, Modality.MR)}
    comparisons = (
        Comparison(
            matcher,
            Denoiser.NONE,
            side_of(scans[pairing.query], pairing.query, matcher.queries),
            side_of(scans[pairing.gallery], pairing.gallery, matcher.gallery),
            pairing=pairing,
        )
        for pairing in OTHER_PAIRINGS
        for matcher in matchers
    )
    return [
        ready
        for one in comparisons
        if one.gallery_size >= FEWEST_PATIENTS and one.pairs_with(one.queries) and (ready := with_examples(one))
    ]


def pairing_rates(matched: Sequence[tuple[Comparison, list[Match]]]) -> list[PairingRates[MatchRates]]:
    found: list[PairingRates[MatchRates]] = []
    for pairing in OTHER_PAIRINGS:
        own = [pair for pair in matched if pair[0].pairing == pairing]
        for across in (False, True):
            if entries := [entry for pair in own if (entry := summarise(*pair, other_studies=across))]:
                found.append(
                    {
                        "query": pairing.query,
                        "gallery": pairing.gallery,
                        "across_visits": across,
                        "matching": entries,
                        "not_learned": why_not_learned([comparison for comparison, _ in own]),
                    }
                )
    return found
