"""The speed baseline: the published reconstruction written the obvious way. It only renders.

python -m benchmarks.plain_recipe STUDY_FOLDER...
"""

import sys
from pathlib import Path

import cc3d
import nibabel as nib
import numpy as np
import open3d as o3d
from skimage.filters import threshold_otsu
from skimage.measure import marching_cubes


def render(path: Path, is_pet: bool) -> np.ndarray:
    image = nib.load(path)
    voxels = image.get_fdata()
    labels = cc3d.connected_components(voxels > (np.percentile(voxels, 95) if is_pet else threshold_otsu(voxels)))
    names, sizes = np.unique(labels, return_counts=True)
    mask = (labels == names[1:][sizes[1:].argmax()]).astype(float)
    vertices, triangles, _, _ = marching_cubes(mask[:, :, mask.shape[2] * 3 // 4 :], spacing=image.header.get_zooms())
    mesh = o3d.geometry.TriangleMesh(o3d.utility.Vector3dVector(vertices), o3d.utility.Vector3iVector(triangles))
    mesh = mesh.filter_smooth_laplacian(5)
    scene = o3d.t.geometry.RaycastingScene()
    scene.add_triangles(o3d.t.geometry.TriangleMesh.from_legacy(mesh))
    aim = mesh.get_center()
    rays = scene.create_rays_pinhole(90, aim, aim + np.array([0, 300, 0]), [0, 0, -1], 512, 512)
    return np.abs(scene.cast_rays(rays)["primitive_normals"].numpy()).mean(-1)[152:360, 152:360]


if __name__ == "__main__":
    for study in map(Path, sys.argv[1:]):
        render(study / "SUV.nii.gz", is_pet=True)
        render(study / "CTres.nii.gz", is_pet=False)
