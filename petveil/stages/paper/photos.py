"""Turn a block of photos into a block of nameless landmarks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from petveil.pipeline.pictures.photo import photo_landmarks
from petveil.stages.audit.models import landmarker
from petveil.storage.files import Location
from petveil.storage.paper.photos import read_photo
from petveil.storage.store.blocks import Block
from petveil.storage.store.groups import Store
from petveil.storage.store.variables import FEATURES


def landmark_photos(store: Store, block: Block, folder: Location, paths: Sequence[str], min_confidence: float) -> None:
    faces, tally = [], Counter[str]()
    for path in paths:
        if (photo := read_photo(folder / path)) is None:
            tally["unreadable"] += 1
        elif (found := photo_landmarks(landmarker(store), photo)) and found.confidence >= min_confidence:
            faces.append(found.points.ravel())
        else:
            tally["no_face"] += 1
    faces.sort(key=lambda face: face[0])  # so that a row's place does not tell which file it came from
    facts = {"members": block.members, "faces": len(faces), **tally}
    block.group.write(block.key, facts, {FEATURES: np.stack(faces)} if faces else {})
