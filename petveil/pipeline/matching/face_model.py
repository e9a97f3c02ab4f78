"""How faces differ between people, and between two scans of one person, as learned from a cohort's own pairs.

This is probabilistic linear discriminant analysis. A scan's cells are its kind's mean, plus the person's traits, plus
Gaussian noise. Cells that a scan lacks are integrated out, so a cut face is compared by what it does show.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from petveil.pipeline.matching.cells import face_cells
from petveil.pipeline.matching.depths import FEWEST_RAYS

TRAITS = 100
#: A cell is modelled if at least this share of the pairs show it in both scans.
LEAST_SEEN = 0.1
#: Between cells that lie further apart than this, a small cohort's covariance is mostly luck, and is faded out.
NEIGHBOURHOOD_MM = 30
#: The share of each covariance that is faded so. Faces are alike from side to side in ways that noise is not.
FADED_OF_FACES, FADED_OF_NOISE = 0.5, 0.8
#: Each cell also gets noise of its own: this share of its variance, and this many mm² for two copies of one scan.
OWN_NOISE, LEAST_NOISE_MM2 = 0.1, 0.01
#: So large that rigid motion and even swelling count for nothing.
MOTION_MM2 = 1e3
#: Gallery faces are grouped by what they show, and a group shares one uncertainty. Else each pair needs a matrix.
MOST_VIEWS = 6


@dataclass(frozen=True)
class FaceModel:
    """Over the `cells` that it models. The gallery's scans have `gallery_share` of the noise, the queries the rest.

    `precision` is that of the difference between two scans of one person. `loadings` (cells, traits) are what one
    standard deviation of each trait does to a face.
    """

    cells: np.ndarray
    query_mean: np.ndarray
    gallery_mean: np.ndarray
    precision: np.ndarray
    loadings: np.ndarray
    gallery_share: float

    @classmethod
    def fit(cls, queries: np.ndarray, gallery: np.ndarray) -> FaceModel | None:
        """From two scans of a person in each row. None if next to nothing is in both."""
        # A face's mirror image is as good a face, which doubles the pairs.
        queries, gallery = (np.vstack([x, x[:, face_cells().mirrored]]).astype(float) for x in (queries, gallery))
        cells = np.flatnonzero(np.isfinite(queries - gallery).sum(0) > LEAST_SEEN * len(gallery))
        if face_cells().rays[cells].sum() < FEWEST_RAYS:
            return None
        motions, points = face_cells().motions[cells], face_cells().points[cells]
        nearness = np.exp(-np.square(points[:, None] - points).sum(2) / (2 * NEIGHBOURHOOD_MM**2))
        mean, faces = _centred(gallery[:, cells], motions)
        offset, gaps = _centred((queries - gallery)[:, cells], motions)
        noise = _covariance(gaps) * (1 - FADED_OF_NOISE * (1 - nearness))
        noise += np.diag(OWN_NOISE * np.diag(noise) + LEAST_NOISE_MM2) + MOTION_MM2 * motions @ motions.T
        spread = _covariance(faces) * (1 - FADED_OF_FACES * (1 - nearness))
        # The traits are the ways in which people differ most, for how much one person's scans differ.
        ratios, axes = eigh(spread, noise, subset_by_index=(max(len(cells) - TRAITS, 0), len(cells) - 1))
        # The gallery's own noise is in both its faces and the gaps, with opposite signs.
        along_faces, along_gaps = (np.nan_to_num(x) @ axes for x in (faces, gaps))
        share = float(np.clip(-(along_faces * along_gaps).sum() / (np.square(along_gaps).sum() + 1e-9), 0.1, 0.9))
        loadings = noise @ axes * np.sqrt(np.maximum(ratios - share, 0.1 * np.abs(ratios)))
        return cls(cells, mean + offset, mean, np.linalg.inv(noise), loadings, share)

    def evidence(self, faces: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """What centred faces say of their traits t: the log likelihood is pull·t − t·weight·t / 2."""
        weighted = self.precision @ self.loadings
        known = np.nan_to_num(faces)
        pulls, weights = known @ weighted, np.tile(self.loadings.T @ weighted, (len(faces), 1, 1))
        for face, lacking, pull, weight in zip(known, np.isnan(faces), pulls, weights, strict=True):
            if lacking.any():
                rows = self.precision[lacking]
                lost = np.linalg.solve(rows[:, lacking], weighted[lacking])
                pull -= rows @ face @ lost
                weight -= weighted[lacking].T @ lost
        return pulls / share, weights / share


class LearnedDistance:
    """Minus the log of how much likelier a query is to be a gallery face's person than anyone's, in nats."""

    def __init__(self, example_queries: np.ndarray, example_gallery: np.ndarray, gallery: np.ndarray) -> None:
        self._size = len(gallery)
        self._model = model = FaceModel.fit(example_queries, example_gallery)
        if not model:
            return
        faces = gallery[:, model.cells]
        self._rays_seen = (np.isfinite(faces) * face_cells().rays[model.cells]).astype(np.float32)
        self._views = [(chosen, *_traits(model, faces[chosen])) for chosen in _by_view(np.isfinite(faces))]

    def __call__(self, queries: np.ndarray) -> np.ndarray:
        """(queries, gallery); NaN where two faces share too few rays."""
        distances = np.full((len(queries), self._size), np.nan, np.float32)
        if not (model := self._model):
            return distances
        faces = queries[:, model.cells]
        pulls, weights = model.evidence(faces - model.query_mean, 1 - model.gallery_share)
        identity = np.eye(pulls.shape[1])
        as_anyone = _given(pulls, weights, identity)[0]
        for columns, traits, uncertainty in self._views:
            for row, (level, pull, weight) in enumerate(zip(*_given(pulls, weights, uncertainty), strict=True)):
                fit = ((pull - traits @ weight / 2) * traits).sum(1)
                distances[row, columns] = as_anyone[row] - level - fit
        shared = np.isfinite(faces).astype(np.float32) @ self._rays_seen.T
        return np.where(shared >= FEWEST_RAYS, distances, np.nan)


def _given(pulls: np.ndarray, weights: np.ndarray, uncertainty: np.ndarray) -> tuple[np.ndarray, ...]:
    """The log likelihood when traits t are known only within a covariance: level + pull·t − t·weight·t / 2."""
    system = np.eye(len(uncertainty)) + weights @ uncertainty
    solved = np.linalg.solve(system, np.concatenate([pulls[..., None], weights], 2))
    level = ((pulls @ uncertainty * solved[..., 0]).sum(1) - np.linalg.slogdet(system)[1]) / 2
    return level, solved[..., 0], solved[..., 1:]


def _traits(model: FaceModel, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest traits of each gallery face, and the mean of their covariances."""
    traits, total = [], np.zeros((model.loadings.shape[1],) * 2)
    for some in np.array_split(faces, len(faces) // 256 + 1):
        pulls, weights = model.evidence(some - model.gallery_mean, model.gallery_share)
        covariances = np.linalg.inv(weights + np.eye(len(total)))
        traits.append((covariances @ pulls[..., None])[..., 0])
        total += covariances.sum(0)
    return np.vstack(traits), total / len(faces)


def _by_view(seen: np.ndarray) -> list[np.ndarray]:
    """Group faces by the cells that they show. Each new group forms around the face that fits the others worst."""
    gaps = [np.count_nonzero(seen != (seen.mean(0) > 0.5), axis=1)]
    while len(gaps) < MOST_VIEWS and (nearest := np.min(gaps, 0)).max() > 0.05 * seen.shape[1]:
        gaps.append(np.count_nonzero(seen != seen[nearest.argmax()], axis=1))
    views = np.argmin(gaps, 0)
    return [np.flatnonzero(views == view) for view in np.unique(views)]


def _centred(faces: np.ndarray, motions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean face, and what is left of each once it has been moved onto that, by the cells that it shows."""
    seen = np.isfinite(faces)
    systems = np.tensordot(seen, motions[:, :, None] * motions[:, None], 1) + 0.01 * np.eye(motions.shape[1])
    mean, left = np.zeros(faces.shape[1]), np.nan_to_num(faces)
    for _ in range(4):
        step = left.sum(0) / seen.sum(0)
        mean, left = mean + step, (left - step) * seen
        left -= np.linalg.solve(systems, (left @ motions)[..., None])[..., 0] @ motions.T * seen
    return mean, np.where(seen, left, np.nan)


def _covariance(faces: np.ndarray) -> np.ndarray:
    """Of centred faces with gaps. Scaling each cell by its own count keeps it positive semi-definite."""
    scaled = np.nan_to_num(faces) / np.sqrt(np.isfinite(faces).sum(0))
    return scaled.T @ scaled
