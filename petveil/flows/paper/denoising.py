"""The deep denoiser: train the folds that lack weights, then denoise each PET by a model that never saw its patient."""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import replace
from typing import Any

from petveil.errors import PetveilError
from petveil.flows.run import Run
from petveil.flows.runtime import machine
from petveil.stages.attempt import LazyFunction
from petveil.stages.audit.comparisons import paired
from petveil.stages.audit.plan import landmarks_key
from petveil.stages.paper import folds
from petveil.stages.paper.folds import Fold, Model
from petveil.storage.paper.weights import unfinished
from petveil.storage.store.results import ScanResult, representatives
from petveil.terms import Modality

SCANS_IN_A_JOB = 64
LINE_EVERY_SECONDS = 30
#: Other jobs on the same machine can slow a fold far beyond its estimate.
TIMEOUT_IN_ESTIMATES = 10


def denoise_deep(
    run: Run, results: Sequence[ScanResult], imported: Sequence[Model] = ()
) -> tuple[list[ScanResult], dict[str, Any]]:
    """The results, with `deep` landmarks for each study's PET; and what may be shared about the training."""
    pets, settings = representatives(results, Modality.PET), run.settings
    models, fold_of, trained = list(imported), {}, []
    if not imported:
        pairs = folds.pairs_of(paired(results))
        try:
            fold_of = folds.deal_folds(run.store, pairs, {pet.scan.patient for pet in pets}, settings.training.seed)
        except PetveilError as too_few:
            _say(str(too_few))
            return list(results), {"skipped": str(too_few)}
        trained = folds.folds_to_train(run.out, run.store, pairs, fold_of, settings)
        _train(run, trained)
        for weights in folds.own_weights(run.out, run.store, settings) if settings.training.retrain else ():
            if weights.fold not in fold_of.values():  # no one is left in it, and it may have seen someone who withdrew
                weights.path.unlink()
        models = folds.models_of(folds.own_weights(run.out, run.store, settings), run.store, run.out)
    if unchecked := any(model.origin is None for model in models):
        _say("These weights are apart from the store they were trained in, so whom they saw cannot be checked.")
    chosen = {p.scan.id: folds.held_out_model(p.scan.patient, fold_of.get(p.scan.patient), models) for p in pets}
    denoised = _denoise(run, [(pet, model) for pet in pets if (model := chosen[pet.scan.id])])
    training = {
        "imported": bool(imported),
        "trained_now": len(trained),
        "held_out_checked": not unchecked,
        "seen_by_every_model": len(pets) - len(denoised),
        "folds": [
            {"fold": m.weights.fold + 1, "patients": len(m.weights.patients), "curves": m.weights.curves}
            | {"denoised": sum(model is m for model in chosen.values())}
            for m in models
        ],
    }
    return [denoised.get(result.scan.id, result) for result in results], training


def _train(run: Run, wanted: Sequence[Fold]) -> None:
    if not wanted:
        return
    settings, compute = run.settings, run.settings.compute
    unfinished(run.store).keep_only(
        name
        for name in unfinished(run.store).children()
        if name in {fold.name for fold in wanted} or not name.endswith(wanted[0].recipe[:8])
    )
    at_once, threads = _shares(run, len(wanted))
    timing = LazyFunction("petveil.stages.paper.training:seconds_an_epoch")
    most_pairs = max(len(fold.pairs) for fold in wanted)
    ((seconds, device),) = run.all_of("Timing training", [run.workers.submit(timing, most_pairs, settings, threads)])
    total = len(wanted) * settings.training.epochs

    def epochs_done(jobs: Sequence[Future[None] | None]) -> int:
        return sum(
            settings.training.epochs if job and job.done() else fold.epochs_done(run.store)
            for fold, job in zip(wanted, jobs, strict=True)
        )

    left = total - epochs_done([None] * len(wanted))
    rounds = math.ceil(len(wanted) / at_once)
    _say(
        f"Training {len(wanted)} of the deep denoiser's folds on up to {most_pairs:,} pairs of pictures each "
        f"({left} of {total} epochs to go, on the {'GPU' if device == 'cuda' else 'CPU'}): about "
        f"{_duration(seconds * left / len(wanted) * rounds)}, {at_once} at a time. If stopped, it goes on from there."
    )
    timeout = compute.timeout_seconds + TIMEOUT_IN_ESTIMATES * seconds * settings.training.epochs
    training = LazyFunction("petveil.stages.paper.training:train_fold")
    jobs = [run.workers.submit(training, run.store, fold, settings, threads, timeout=timeout) for fold in wanted]

    def follow() -> None:
        show_share = run.tracker.progress("Training")
        while (state := wait(jobs, LINE_EVERY_SECONDS, FIRST_EXCEPTION)).not_done:
            if any(job.exception() for job in state.done):
                return
            _say(f"Training: {(done := epochs_done(jobs))}/{total} epochs")
            show_share(done / total)
        show_share(1)

    run.tracker.task("Training", follow)
    run.all_of("Saving weights", sorted(jobs, key=lambda job: not job.done()))


def _shares(run: Run, jobs: int) -> tuple[int, int]:
    """How many folds train at once, and on how many threads. A scheduler's workers are not ours to count."""
    compute = run.settings.compute
    if compute.scheduler:
        return jobs, 1
    cores = min(compute.workers or machine.cores(), machine.cores())
    at_once = min(jobs, cores, cores if compute.workers else run.workers.most or cores)
    return at_once, cores // at_once


def _denoise(run: Run, chosen: Sequence[tuple[ScanResult, Model]]) -> dict[str, ScanResult]:
    def look_up(choice: tuple[ScanResult, Model]) -> Any:
        pet, model = choice
        key = landmarks_key(pet.keys["picture"], model.weights.digest)
        return folds.denoised_group(run.store, pet.scan.id).receipt(key)

    missing = defaultdict(list)
    for (pet, model), receipt in zip(chosen, run.store.each(look_up, chosen), strict=True):
        if not receipt:
            missing[model.weights.digest].append(pet.scan.id)
    weights = {model.weights.digest: model.weights for _, model in chosen}
    job = LazyFunction("petveil.stages.paper.training:denoise_scans")
    run.all_of(
        "Denoising",
        [
            run.workers.submit(job, run.store, weights[digest], scan_ids[start : start + SCANS_IN_A_JOB])
            for digest, scan_ids in missing.items()
            for start in range(0, len(scan_ids), SCANS_IN_A_JOB)
        ],
    )
    denoised = {}
    for (pet, _), receipt in zip(chosen, run.store.each(look_up, chosen), strict=True):
        confidence = receipt.facts["confidence"] or 0
        placed = {"deep": confidence} if confidence >= run.settings.min_confidence else {}
        keys = pet.keys | {"landmarks-deep": receipt.key}
        denoised[pet.scan.id] = replace(pet, confidence=pet.confidence | placed, keys=keys)
    return denoised


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
