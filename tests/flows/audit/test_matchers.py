"""The matchers' registry, and what the flow does for each kind of matcher, on depths that are made up here."""

import subprocess
import sys
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from petveil import settings as settings_module
from petveil.errors import PetveilError
from petveil.flows.matching import match
from petveil.pipeline.matching import landmarks
from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.matchers.base import Denoiser, Runs
from petveil.pipeline.surfaces.template import face_rays
from petveil.settings import Settings, load_settings
from petveil.stages.audit.comparisons import Comparison, side_of, summarise
from petveil.stages.deface.summary import comparisons_after
from petveil.stages.release.matching_proof import cohort_proof
from petveil.storage.release.folder import Release
from petveil.storage.store.groups import key_of
from petveil.storage.store.variables import FACE_DEPTHS, FLOOR_DEPTHS, variable_named
from tests.flows.audit.made_up import audited, new_run

CHOOSABLE = [name for name, matcher in MATCHERS.items() if matcher.runs != Runs.ONLY_AFTER_DEFACING]
SURFACE = MATCHERS["surface"]


@pytest.fixture
def run(tmp_path):
    return new_run(tmp_path)


def face(seed):
    return np.random.default_rng(seed).normal(0, 2, len(face_rays().radii))


def compare(run, matcher, patients, pet=face):
    pets, cts = ([audited(run, n, m, draw(n)) for n in patients] for m, draw in (("PET", pet), ("CT", face)))
    sides = side_of(pets, "PET", matcher.queries), side_of(cts, "CT", matcher.gallery)
    run.jobs.clear()
    return match(run, [Comparison(matcher, Denoiser.NONE, *sides)])[0]


def test_the_settings_offer_what_is_registered():
    def choices(annotated):
        return set(get_args(get_args(annotated)[0]))

    assert choices(settings_module.Matcher) == set(CHOOSABLE)
    assert choices(settings_module.Denoiser) == set(Denoiser)
    assert {name for name in MATCHERS if MATCHERS[name].uses_landmarks} == set(landmarks.MATCHERS)


@pytest.mark.parametrize("name", CHOOSABLE)
def test_photos_are_accepted_with_the_matchers_that_use_them(name):
    if MATCHERS[name].photo_distance:
        assert load_settings(matchers=name, photos="album").photos
    else:
        with pytest.raises(PetveilError, match="photos are matched by landmarks"):
            load_settings(matchers=name, photos="album")


@pytest.mark.parametrize("matcher", MATCHERS.values(), ids=MATCHERS)
def test_a_matcher_compares_arrays_of_one_shape(matcher):
    assert variable_named(matcher.queries.array).dims == variable_named(matcher.gallery.array).dims
    assert not (matcher.learner and matcher.photo_distance), (
        "photos are counted from tiles, which a learner has none of"
    )


def test_the_registry_loads_no_kernels():
    code = "import sys, petveil.pipeline.matching.matchers; sys.exit('numba' in sys.modules or 'scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_tiles_keep_the_key_of_0_2_0_until_their_matchers_version_rises(run):
    compare(run, SURFACE, range(3))
    matrix = run.store.root / "matrices" / "surface.PET-surface"
    assert key_of(1, "surface") in {(matrix / name).receipt().key for name in matrix.children()}
    compare(run, SURFACE, range(3))
    assert run.jobs == []
    compare(run, replace(SURFACE, version=2), range(3))
    assert run.jobs == ["fill_tile", "rank_row"]


def proof_by_floor(run, floor_of, patients=8):
    """The new skin is a stranger's. `floor_of` gives a patient's floor, or None for a release that has none."""
    releases = []
    for patient in range(patients):
        for modality in ("PET", "CT"):
            original, floor = audited(run, patient, modality, face(patient)), floor_of(patient)
            arrays = {FACE_DEPTHS: face(99)} | ({} if floor is None else {FLOOR_DEPTHS: floor})
            (run.store.root / "defaced" / original.scan.id / "head").write("d", {}, arrays)
            keys = dict.fromkeys(["head"] if floor is None else ["head", "floor"], "d")
            releases.append(Release(original, "defaced", "", keys=keys))
    comparisons = [one for _, one in comparisons_after(releases, Settings(matchers=["surface"]))]
    entries = [summarise(*pair) | {"stage": "after"} for pair in zip(comparisons, match(run, comparisons), strict=True)]
    counts = [(entry["queries"], entry["misses"], entry["gallery"]) for entry in entries if entry["matcher"] == "floor"]
    return counts, [name for name, is_so in cohort_proof(entries, []).items() if is_so]


@pytest.mark.parametrize(
    ("floor_of", "counts", "faults"),
    [
        (lambda patient: face(patient) - 12, [(8, 0, 8)] * 2, ["faces_still_match"]),
        (lambda _: face(98) - 12, [(8, 0, 8)] * 2, []),
        (lambda _: face(98) * np.nan, [(8, 8, 8)] * 2, ["matching_unmeasured"]),
        (lambda patient: face(98) if patient < 3 else None, [(3, 0, 8)] * 2, []),
        (lambda _: None, [], []),
    ],
    ids=["follows the face", "featureless", "not seen", "some have none", "none has one"],
)
def test_the_bared_floor_counts_in_the_proof(run, floor_of, counts, faults):
    assert proof_by_floor(run, floor_of) == (counts, faults)
