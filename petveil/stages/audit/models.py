"""The face models travel through the store, so that no worker needs a copy of its own, or a network to get one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from petveil.errors import PetveilError
from petveil.storage.models import DIGESTS
from petveil.storage.store.groups import DamagedResultError, Store, key_of

if TYPE_CHECKING:
    from petveil.pipeline.pictures.landmarks import Landmarker

MODELS_KEY = key_of(DIGESTS)
#: Every store holds the same models, so a process loads them once.
_loaded: Landmarker | None = None


def store_models(store: Store, models: Mapping[str, bytes]) -> None:
    group = store.root / "models"
    if not group.receipt(MODELS_KEY):
        import numpy as np

        from petveil.storage.store.variables import FACE_MODELS

        group.write(MODELS_KEY, {}, {FACE_MODELS[name]: np.frombuffer(model, "u1") for name, model in models.items()})


def landmarker(store: Store) -> Landmarker:
    """Raises an error that stops the run if the models do not work, so that no scan is judged without them."""
    global _loaded
    if _loaded is None:
        from petveil.pipeline.pictures.landmarks import Landmarker
        from petveil.storage.store.variables import FACE_MODELS

        try:
            models = {name: (store.root / "models").read(variable).tobytes() for name, variable in FACE_MODELS.items()}
        except DamagedResultError:
            raise PetveilError("the store's copy of the face models is damaged; run the same command again") from None
        _loaded = Landmarker(models)
    return _loaded
