"""Does the tissue that `--extent skin` leaves beneath its floor give the skin away? Give MRs of different people."""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.stats import binomtest

from petveil.pipeline.defacing.extents import EXTENTS
from petveil.pipeline.faces.examination import examine
from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import Grid, Lattice, transform
from petveil.pipeline.matching.depths import depth_distances
from petveil.pipeline.surfaces.depths import face_depths
from petveil.pipeline.surfaces.surface import REACH_MM, size_of, smoothed_over
from petveil.pipeline.surfaces.template import CENTRE, FACE_GRID, face_rays
from petveil.terms import Extent, Modality

#: From just clear of the fill, inwards.
BENEATH_MM = np.arange(2.0, 17)


def measure(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each ray: the skin's depth, that of the sharpest edge beneath the floor, and the brightness there."""
    image = nib.load(path)
    values, affine = np.ascontiguousarray(image.get_fdata(dtype="f4").T), image.affine[:, [2, 1, 0, 3]]
    source = Source(Lattice(values.shape, affine), lambda box: [(0, values[box] if box else values)])
    head, rays = examine(source, Modality.MR).head, face_rays()
    region = EXTENTS[Extent.SKIN](head.skin, head.pose)

    def along(radii: np.ndarray) -> np.ndarray:
        return transform(head.pose, CENTRE + rays.directions[:, None] * radii[..., None])

    radii = rays.radii[:, None] - np.arange(-10, 45, 0.5)
    is_replaced = region.holds(along(radii).reshape(-1, 3)).reshape(radii.shape)
    floor = np.where(is_replaced, radii, np.inf).min(1)
    left = Grid(values, affine).at(along(np.where(np.isfinite(floor), floor, rays.radii)[:, None] - BENEATH_MM))
    is_seen = np.isfinite(floor) & np.isfinite(left).all(1)
    edge = (floor - BENEATH_MM[np.abs(np.diff(np.nan_to_num(left))).argmax(1)]) * size_of(head.pose) - rays.radii
    maps = (smoothed_over(FACE_GRID, np.where(is_seen, one, np.nan), 1.5) for one in (edge, left[:, :3].mean(1)))
    return face_depths(head.skin, head.pose, REACH_MM, patchy_over=None), *maps


def unlikeness(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """Minus the correlation of how each differs from the others' mean, over the rays that all hold."""
    shared = np.isfinite(queries).all(0) & np.isfinite(gallery).all(0)
    own = [maps[:, shared] - maps[:, shared].mean(0) for maps in (queries, gallery)]
    return -np.corrcoef(*own)[: len(queries), len(queries) :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, nargs="+")
    skins, edges, brightness = map(np.array, zip(*map(measure, parser.parse_args().scans), strict=True))
    brightness /= np.nanmedian(brightness, axis=1, keepdims=True)
    for name, distances in {
        "the sharpest edge, as a surface": depth_distances(edges, skins, face_rays()),
        "the sharpest edge, by correlation": unlikeness(edges, skins),
        "brightness, by correlation": unlikeness(brightness, skins),
    }.items():
        ranks = 1 + (distances < np.diag(distances)[:, None]).sum(1)
        luck = binomtest(int((ranks == 1).sum()), len(ranks), 1 / len(ranks), "greater").pvalue
        print(f"{name}: ranks {sorted(ranks.tolist())} of {len(ranks)}; so many firsts by luck: p = {luck:.2f}")


if __name__ == "__main__":
    main()
