"""Place landmarks on the photos that have none yet, a block to a job."""

from petveil.flows.run import Run
from petveil.stages.attempt import LazyFunction
from petveil.stages.audit.comparisons import Photos
from petveil.stages.audit.models import MODELS_KEY
from petveil.stages.audit.plan import PHOTOS_VERSION
from petveil.storage.files import locate
from petveil.storage.store.blocks import Member, plan_blocks
from petveil.storage.store.groups import key_of

SECONDS_A_PHOTO_AT_MOST = 5


def landmark_photos(run: Run, paths: dict[str, str], other_files: int) -> Photos:
    """Takes what `find_photos` gave."""
    settings = run.settings
    assert settings.photos
    recipe = "photo-" + key_of(PHOTOS_VERSION, MODELS_KEY, settings.min_confidence)[:8]
    blocks = plan_blocks(run.store, "photos", [Member(recipe, key) for key in paths])
    jobs = [
        run.workers.submit(
            LazyFunction("petveil.stages.paper.photos:landmark_photos"),
            run.store,
            block,
            locate(settings.photos),
            [paths[member.key] for member in block.members],
            settings.min_confidence,
            timeout=settings.compute.timeout_seconds + SECONDS_A_PHOTO_AT_MOST * len(block.members),
        )
        for block in blocks
        if not block.is_stored
    ]
    run.all_of("Placing landmarks on photos", jobs)
    facts = [receipt.facts for block in blocks if (receipt := block.group.receipt())]
    tally = {name: sum(found.get(name, 0) for found in facts) for name in ("faces", "no_face", "unreadable")}
    with_faces = tuple(block for block, found in zip(blocks, facts, strict=True) if found["faces"])
    return Photos(with_faces, **tally, other_files=other_files)
