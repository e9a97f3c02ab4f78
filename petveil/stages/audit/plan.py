"""What a scan's stored result must have been made from to still stand. Light enough for a rerun with nothing to do."""

from functools import cache

from petveil.settings import Rendering, Settings
from petveil.stages.audit.models import MODELS_KEY
from petveil.storage.cohort.scans import ScanFile
from petveil.storage.store.groups import Store, key_of
from petveil.storage.store.results import ScanResult

# Raise a stage's version when a change would alter its results, and stored ones are made again.
VOLUME_VERSION = 1
HEAD_VERSION = 4
PICTURE_VERSION = 1
LANDMARKS_VERSION = 2
MATRIX_VERSION = 1
TRAINING_VERSION = 1
PHOTOS_VERSION = 2
STUDY_VERSION = 2
#: Stands among the denoisers for the default rendering's picture, where another rendering was chosen.
DEFAULT_PICTURE = "default"


def per_scan_denoisers(settings: Settings) -> list[str]:
    """`deep` learns from the whole cohort, so it runs later."""
    also = [] if settings.rendering == Rendering() else [DEFAULT_PICTURE]
    return [name for name in settings.denoise if name != "deep"] + also


def plan_key(scan: ScanFile, settings: Settings) -> str:
    return key_of(_recipe(settings), scan.stamp, scan.claimed)


def landmarks_key(picture_key: str, denoiser: str) -> str:
    return key_of(LANDMARKS_VERSION, picture_key, denoiser, MODELS_KEY)


def stored_result(store: Store, scan: ScanFile, settings: Settings) -> ScanResult | None:
    receipt = (store.root / "scans" / scan.id).receipt(plan_key(scan, settings))
    return ScanResult(scan, **receipt.facts) if receipt else None


@cache
def _recipe(settings: Settings) -> str:
    versions = (VOLUME_VERSION, HEAD_VERSION, PICTURE_VERSION, LANDMARKS_VERSION)
    return key_of(
        versions, MODELS_KEY, settings.rendering.model_dump(), per_scan_denoisers(settings), settings.min_confidence
    )
