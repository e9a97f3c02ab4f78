import numpy as np
import pytest
from scipy import ndimage

from petveil.pipeline.faces.outline_fit import TOLERANCE_MM, fit_outline
from petveil.pipeline.faces.search import pose_gap
from petveil.pipeline.grid import Grid, transform
from petveil.pipeline.surfaces.sculpt import rotation, skin_distance
from petveil.pipeline.surfaces.surface import turned
from petveil.pipeline.surfaces.template import outline


@pytest.fixture(scope="module")
def distance():
    affine = np.diag([4.0, 5, 6, 1])
    affine[:3, 3] = -130, -150, -170
    points = transform(affine, np.moveaxis(np.indices((66, 61, 58)), 0, -1))
    return Grid(skin_distance(points).astype("f4"), affine)


def fitted(distance, poses, steps):
    view = np.array([[-0.5] * 3, np.array(distance.values.shape) - 0.5])
    return fit_outline(distance, view, poses, np.ones((len(poses), 2)), outline(), np.ones(len(outline().radii)), steps)


def nudged(count, reach=8):
    moves = np.random.default_rng(0).uniform(-reach, reach, (count, 2, 3))
    return np.array([turned(np.eye(4), rotation(tuple(turn)), shift) for turn, shift in moves])


@pytest.mark.parametrize("count", [1, 16, 37])
def test_every_start_comes_back_to_the_head(distance, count):
    poses = nudged(count)
    assert np.nanmean(fitted(distance, poses, 20), 1).min() > 0.9
    assert max(pose_gap(pose, np.eye(4)) for pose in poses) < 1.5


def test_agreement_is_what_scipy_reads_from_the_map(distance):
    poses = nudged(5, reach=40)
    for pose, found in zip(poses, fitted(distance, poses, 0), strict=True):
        places = (outline().points + step * outline().normals for step in (0, 5))
        on, above = (transform(np.linalg.inv(distance.affine) @ pose, points) for points in places)
        gap, outer = (ndimage.map_coordinates(distance.values, at.T, order=1, mode="nearest") for at in (on, above))
        is_on, is_above = (((at > -0.5) & (at + 0.5 < distance.values.shape)).all(1) for at in (on, above))
        facing = np.where(is_above, ((outer - gap) / 3.5).clip(0, 1), 1)
        expected = np.where(is_on, facing / (1 + (gap / TOLERANCE_MM) ** 4), np.nan)
        assert found == pytest.approx(expected, abs=1e-3, nan_ok=True)


def test_a_pose_that_is_not_a_number_agrees_nowhere(distance):
    assert not (fitted(distance, np.full((1, 4, 4), np.nan), 3) > 0).any()
