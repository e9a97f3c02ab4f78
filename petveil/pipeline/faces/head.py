"""Decide whether a scan holds a head, and where its face is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from petveil.errors import ScanError
from petveil.pipeline.faces.fragment import face_poses, fragment_in
from petveil.pipeline.faces.head_signs import ends_at_a_jaw, holds_a_vault
from petveil.pipeline.faces.search import Candidate, Search, pose_gap
from petveil.pipeline.faces.solid import THIN_SHELL
from petveil.pipeline.faces.vault import fit_vault, stands_on_a_neck
from petveil.pipeline.grid import Grid, corners, transform
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.cuts import is_cut_out
from petveil.pipeline.surfaces.sculpt import rotation
from petveil.pipeline.surfaces.surface import (
    BURIED,
    HEAD_BOX,
    OUT_OF_VIEW,
    Skin,
    face_likeness,
    fit_head,
    relief_scores,
    size_of,
    tissue_level,
    turned,
)
from petveil.pipeline.surfaces.template import CENTRE, MIDDLE, feature_rays
from petveil.terms import Modality

#: Gives the smoothed skin around some world points.
ReadSkin = Callable[[np.ndarray], Skin]
#: A field of view shorter than this could lie wholly within a head, or show only a patch of its face.
SHORTEST_VIEW_MM = 90
#: In a thinner view the fit can slide up the nose, and the region would reach the brain.
THINNEST_SLAB_MM = 60
#: The merit by which a fit from a less usual start must win.
CLEARLY_BETTER = 0.03
#: The likeness of a face that is fitted a little askew. The back of a head has about none.
FAINT_RELIEF = 0.3


@dataclass(frozen=True)
class Head:
    """`pose` takes the average head to this one. The other numbers are shares, from 0 to 1."""

    pose: np.ndarray
    skin: Skin
    outline: Candidate
    closeness: float
    likeness: float
    relief_in_view: float
    out_of_view: float = 0
    covered: float = 0
    is_ambiguous: bool = False
    #: Whether its scalp settles which way it faces, however little of a face it has.
    has_a_sure_vault: bool = False

    @property
    def is_close(self) -> bool:
        """Whether three quarters of the skin in view lie on the template's."""
        return self.closeness > 0.75

    @property
    def shows_face(self) -> bool:
        """The less of a face or of a head is in view, the closer its likeness must be. A clear chin counts too."""
        needed: float = max(
            np.interp(self.relief_in_view, [0.1, 0.7, 0.95], [0.78, 0.52, 0.4]),
            np.interp(self.outline.score + 0.1 * self.outline.seated, [0.2, 0.3, 0.45], [0.7, 0.52, 0.4]),
        )
        if self.outline.chin > 0.85 and self.closeness > 0.9 and self.relief_in_view > 0.3:
            needed = min(needed, 0.55)
        plausible = self.outline.is_head and 0.55 < size_of(self.pose) < 1.25
        return bool(plausible and self.relief_in_view > 0.08 and self.likeness > needed and self.closeness > 0.62)

    @property
    def hints_at_face(self) -> bool:
        """Enough of a face to need a look, whatever the outline around it."""
        needed: float = np.interp(self.relief_in_view, [0.12, 0.3], [0.82, 0.68])
        if self.outline.chin > 0.8 and self.closeness > 0.85:  # a full neck spoils the outline, but not the chin
            needed = min(needed, 0.55)
        return bool(
            self.is_close and 0.55 < size_of(self.pose) < 1.25 and self.relief_in_view > 0.12 and self.likeness > needed
        )

    @property
    def shows_a_brow(self) -> bool:
        """With eye sockets beneath it, on a crown that fits closely: all of the face that many brain scans hold."""
        is_a_crown = self.outline.crown > 0.6 and self.closeness > 0.85
        return bool(is_a_crown and self.likeness > 0.55 and self.relief_in_view > 0.1)

    @property
    def needs_a_look(self) -> bool:
        """Part of a face, or so clear a crown that it is no knee or shoulder."""
        return self.hints_at_face or (self.outline.crown > 0.6 and self.outline.score > 0.3 and self.is_close)

    @property
    def is_fitted(self) -> bool:
        """Otherwise it is only the best guess in a scan with other signs of a head."""
        return self.outline.is_head or self.hints_at_face

    @property
    def merit(self) -> float:
        relief = max(self.likeness, 0) ** 2 * self.relief_in_view**0.25
        upright = self.pose[2, 2] / size_of(self.pose)
        outline = self.outline.score + 0.15 * self.outline.is_head + 0.1 * self.outline.seated
        return outline + 0.5 * relief + 0.2 * self.closeness + 0.03 * upright

    @property
    def is_located(self) -> bool:
        """Whether to cut by this pose. Part of a head that seems to lie upside down is more likely misread,
        and a loose fit may have followed a head rest that touches the face."""
        size = size_of(self.pose)
        is_ordinary = self.pose[2, 2] > 0.6 * size and self.is_close and size > 0.62
        is_slab = self.skin.grid.lattice.extent.min() < THINNEST_SLAB_MM
        is_loose = self.skin.shows_equipment and self.closeness < 0.8 and self.likeness < 0.7
        is_sure = (is_ordinary or self.is_beyond_doubt) and not (self.is_ambiguous or is_slab or is_loose)
        return bool((self.shows_face and is_sure) or (self.has_a_sure_vault and not is_slab))

    @property
    def is_beyond_doubt(self) -> bool:
        return bool(self.shows_face and self.merit > 0.85)

    @property
    def is_plain(self) -> bool:
        """So good a fit that no other is worth trying. One that has swollen may be following a head rest."""
        is_snug = self.closeness > 0.85 and size_of(self.pose) < 1.06 * size_of(self.outline.pose)
        return self.is_beyond_doubt and self.likeness > 0.7 and (is_snug or not self.skin.shows_equipment)

    def rivals(self, best: Head) -> bool:
        """Whether this fit, somewhere else, could be the true one. A nape under its skull can pass for a brow."""
        if pose_gap(self.pose, best.pose) <= 40:
            return False
        is_near = self.merit > best.merit - 0.08
        if best.is_beyond_doubt:
            return is_near and self.hints_at_face
        return is_near or (self.closeness > best.closeness + 0.1 and self.outline.score > best.outline.score)


def search_in(overview: Grid, levels: Levels, modality: Modality) -> Search:
    return Search(
        overview, THIN_SHELL if modality == Modality.LABEL else levels.skin, shows_equipment=modality == Modality.CT
    )


def find_head(
    overview: Grid, levels: Levels, modality: Modality, read_skin: ReadSkin, *, is_quick: bool = False
) -> Head | None:
    """None means shown not to be a head; a scan that shows too little for that raises ScanError.

    A quick look finds only a face on an upright head.
    """
    search = search_in(overview, levels, modality)
    tried: list[Head] = []
    for look, most in zip(search.looks, (2, 3, 3), strict=True):
        candidates = [one for one in look() if one.is_head or not is_quick]
        tried += fit_candidates(candidates, read_skin, most=most, tried=tried)
        if is_quick or any(head.is_beyond_doubt for head in tried):
            break
    heads = [head for head in tried if head.is_fitted]
    needs_a_sign = not heads and not is_quick
    if needs_a_sign and (ends_at_a_jaw(search.solid) or (modality == Modality.CT and holds_a_vault(overview))):
        if not tried:
            raise ScanError("it seems to hold a skull or a jaw, yet no part of its outline fits a head; look at it")
        heads = tried
    if not heads and not is_quick:
        heads = lone_faces(search.solid, read_skin, modality)
    if not heads:
        _check_enough_is_shown(overview, search, modality)
        return None
    head = _best(heads)
    if head.outline.is_head and not head.is_plain:
        head = _best([head, *_better_when_slid(head)])
    is_ambiguous = any(other.rivals(head) for other in heads)
    if (skin := _at_the_faces_level(head, levels, modality)) is not head.skin:
        head = _fit(skin, head.pose, head.outline)
    head = replace(head, is_ambiguous=is_ambiguous)
    may_have_a_vault = modality != Modality.LABEL and head.outline.crown > 0.35
    if not (head.is_located or is_quick) and may_have_a_vault and (placed := _by_the_vault(head, read_skin)):
        head = replace(placed, skin=_at_the_faces_level(placed, levels, modality))
    return _with_obstacles(head, search.solid)


def _at_the_faces_level(head: Head, levels: Levels, modality: Modality) -> Skin:
    """The face's own uptake sets its skin level better than the whole body's does."""
    if modality in (Modality.CT, Modality.LABEL) or not (tissue := tissue_level(head.skin, head.pose)):
        return head.skin
    level = np.clip((levels.air + tissue) / 2, *np.interp([0.3, 0.8], [0, 1], [levels.air, levels.tissue]))
    return replace(head.skin, level=float(level))


def _by_the_vault(guess: Head, read_skin: ReadSkin) -> Head | None:
    """A brain alone has a vault's shape too, so it takes a brow between eye sockets, or else a neck."""
    if guess.shows_a_brow and not guess.is_ambiguous:
        return replace(guess, has_a_sure_vault=True)
    middle = transform(guess.pose, MIDDLE)
    vault = fit_vault(read_skin(corners(middle - 150, middle + 150)), middle)
    if vault.agreement < 0.5:
        return None
    skin = read_skin(transform(vault.pose, HEAD_BOX))
    starts = (turned(vault.pose, rotation((pitch, 0, 0))) for pitch in (-16, -8, 0, 8, 16, 24))
    fits = (_fit(skin, start, guess.outline) for start in starts)
    if with_a_brow := [one for one in fits if one.shows_a_brow]:
        return replace(max(with_a_brow, key=lambda one: one.merit), has_a_sure_vault=True)
    if vault.lead > 0.04 and stands_on_a_neck(skin, vault.pose) and is_cut_out(skin, vault.pose):
        return Head(vault.pose, skin, guess.outline, vault.agreement, 0, 0, has_a_sure_vault=True)
    return None


def lone_faces(solid: Grid, read_skin: ReadSkin, modality: Modality) -> list[Head]:
    if (points := fragment_in(solid)) is None:
        return []
    skin = read_skin(corners(points.min(0) - 20, points.max(0) + 20))
    skin = replace(skin, level=2 * THIN_SHELL) if modality == Modality.LABEL else skin
    heads = [_fit(skin, pose, Candidate(pose, 0, np.nan, np.nan, np.nan, 0)) for pose in face_poses(skin, points)]
    return [head for head in heads if head.hints_at_face]


def _best(heads: list[Head]) -> Head:
    return max(heads, key=lambda head: (head.shows_face, head.merit))


def _better_when_slid(head: Head) -> list[Head]:
    """A full face can settle with the template's nose on its lip, or on its brow.

    A fit that slides most of the face out of view is no better: the little that is left matches by luck.
    """
    starts = (turned(head.pose, np.eye(3), np.array([0, 0, rise])) for rise in (-18, 18, 36))
    slid = [_fit(head.skin, start, head.outline) for start in starts]
    slid = [one for one in slid if one.relief_in_view > head.relief_in_view / 2]
    return [one for one in slid if one.closeness > head.closeness - 0.02 and one.merit > head.merit + CLEARLY_BETTER]


def fit_candidates(
    candidates: list[Candidate],
    read_skin: ReadSkin,
    *,
    most: int,
    tried: Sequence[Head] = (),
    is_thorough: Callable[[Head], bool] = lambda head: True,
) -> list[Head]:
    """A fit that shows any of a face's relief, or for which `is_thorough` says so, is tried in other ways too."""
    likely = [
        candidate
        for candidate in candidates
        if candidate.is_head or (candidate.score > 0.06 and not candidate.crown < 0.2)
    ]
    likely = [c for c in likely if all(pose_gap(c.pose, head.outline.pose) > 6 for head in tried)]
    heads: list[Head] = []
    for candidate in sorted(likely, key=lambda candidate: not candidate.is_head)[:most]:
        skin = read_skin(transform(candidate.pose, HEAD_BOX))
        heads.append(_fit(skin, candidate.pose, candidate))
        if heads[-1].likeness < FAINT_RELIEF and not is_thorough(heads[-1]):
            continue
        if skin.shows_equipment and candidate.is_head and not heads[-1].is_plain:
            bare = _fit(skin.without_equipment(), candidate.pose, candidate)
            # Removing thin things also trims the nose and lips, so that fit is kept only if clearly better.
            if bare.merit > heads[-1].merit + CLEARLY_BETTER:
                heads[-1], skin = bare, bare.skin
        if not heads[-1].is_plain:
            heads.append(_fit(skin, _toward_the_face(skin, heads[-1].pose), candidate))
        if any(head.is_beyond_doubt for head in heads):
            break
    return heads


def _fit(skin: Skin, pose: np.ndarray, outline: Candidate) -> Head:
    pose, closeness = fit_head(skin, pose)
    return Head(pose, skin, outline, closeness, *face_likeness(skin, pose))


def _toward_the_face(skin: Skin, pose: np.ndarray) -> np.ndarray:
    """A round head fits at many turns, so look about for the one at which eyes and nose line up."""
    turns = [turned(pose, rotation((pitch, 0, yaw))) for pitch in range(-32, 33, 8) for yaw in (-11, 0, 11)]
    return turns[relief_scores(skin, turns).argmax()]


def _with_obstacles(head: Head, solid: Grid) -> Head:
    rays = feature_rays()[np.abs(feature_rays().points[:, 0]) < 45]
    radii, met = head.skin.probe(head.pose, rays)
    ahead = CENTRE + rays.directions[:, None] * (rays.radii[:, None] + np.arange(24, 110, 8))[..., None]
    blocked = (solid.at(transform(head.pose, ahead)) > 0.5).any(1) & np.isfinite(radii)
    return replace(
        head, out_of_view=float((met == OUT_OF_VIEW).mean()), covered=float((blocked | (met == BURIED)).mean())
    )


def _check_enough_is_shown(overview: Grid, search: Search, modality: Modality) -> None:
    filled = search.solid.values > 0
    if modality == Modality.LABEL:
        # A mask of a few small blobs outlines nothing; one that fills a small view may be a crop of anything.
        if filled.mean() < 0.2:
            return
        if filled.mean() > 0.7:
            raise ScanError("it marks nearly all of its view, so what it leaves out could be a face; look at it")
    elif filled.sum() > 0.9 * np.count_nonzero(overview.values) and (modality == Modality.CT or filled.mean() > 0.5):
        raise ScanError("it shows next to no skin, so it may be a crop from inside a head; look at it")
    elif modality != Modality.CT and filled[:, [0, 0, -1, -1], [0, -1, 0, -1]].mean() > 0.9:
        raise ScanError("its background is as bright as a body, so its values may be inverted; look at it")
    elif filled.sum() * overview.lattice.voxel_ml < 100:
        raise ScanError("no body could be told from its background; look at it, and check its voxel size")
    if overview.lattice.extent.min() < SHORTEST_VIEW_MM:
        sizes = " × ".join(f"{length:.0f}" for length in overview.lattice.extent[::-1])
        raise ScanError(f"its field of view ({sizes} mm) is too small to rule out a face; look at it")
