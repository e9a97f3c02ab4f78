"""From a skin to a mesh, and from a mesh to a picture."""

from dataclasses import dataclass

import numpy as np

from petveil.pipeline.grid import Lattice, corners, transform
from petveil.pipeline.native import load_open3d
from petveil.pipeline.surfaces.surface import Skin, size_of

#: What the camera sees, in the template's frame. MediaPipe finds nothing in a frame much wider than the face.
FRAME_MM = 230.0
FRAME_CENTRE = np.array([0.0, 90.0, -2.0])
FACE_BOX = corners((-108, -5, -120), (108, 140, 115))
#: The published camera stands at the front of AutoPET's field of view, and keeps 208 of 512 pixels that span 90°.
CAMERA_DISTANCE_MM = 407.3
CAMERA_HALF_WIDTH = 208 / 512
LUMINANCE = np.array([0.2125, 0.7154, 0.0721], "f4")


@dataclass(frozen=True)
class Mesh:
    """In world millimetres, with a normal for each vertex; without them, its triangles are flat."""

    vertices: np.ndarray
    triangles: np.ndarray
    normals: np.ndarray | None

    @classmethod
    def empty(cls) -> Mesh:
        return cls(np.zeros((0, 3), "f4"), np.zeros((0, 3), "i4"), None)


@dataclass(frozen=True)
class View:
    """For each pixel, the world point that it shows and the unit normal there; NaN where it shows nothing."""

    points: np.ndarray
    normals: np.ndarray


def mesh_of(skin: Skin) -> Mesh:
    """The surface of the largest connected piece, by marching cubes."""
    import cc3d
    from skimage.measure import marching_cubes

    values = skin.grid.values
    inside = values > skin.level
    if min(values.shape) < 2 or inside.all() or not inside.any():
        return Mesh.empty()
    strays = inside & (cc3d.largest_k(inside, k=1, connectivity=6, binary_image=True) == 0)
    vertices, triangles, normals, _ = marching_cubes(np.where(strays, values.min(), values), skin.level)
    to_world = skin.grid.affine
    return Mesh(transform(to_world, vertices).astype("f4"), triangles, normals @ np.linalg.inv(to_world[:3, :3]))


def frontal_rays(pose: np.ndarray, size: int) -> np.ndarray:
    """Parallel rays (size, size, origin and direction) onto the face, as someone facing it sees it."""
    scale = size_of(pose)
    right, forward, up = (pose[:3, :3] / scale).T
    # Adults share one frame, so that the size of a face is kept; it narrows only for a child's.
    width = FRAME_MM * np.interp(scale, [0.5, 0.8, 0.88], [0.5, 0.8, 1])
    steps = (0.5 - (np.arange(size) + 0.5) / size) * width
    origins = transform(pose, FRAME_CENTRE) + 200 * forward + steps[:, None, None] * up + steps[None, :, None] * right
    return np.concatenate([origins, np.broadcast_to(-forward, origins.shape)], -1).astype("f4")


def scanner_rays(lattice: Lattice, size: int) -> np.ndarray:
    """The published pinhole camera. It ignores the head, and aims at the scanner's axis, an eighth from the top."""
    eye = transform(lattice.affine, (np.array(lattice.shape) - 1) / 2)
    eye += [0, CAMERA_DISTANCE_MM, 3 / 8 * height_of(lattice)]
    steps = (1 - (2 * np.arange(size) + 1) / size) * CAMERA_HALF_WIDTH
    directions = np.stack(np.broadcast_arrays(steps, -1.0, steps[:, None]), -1)
    return np.concatenate([np.broadcast_to(eye, directions.shape), directions], -1).astype("f4")


def height_of(lattice: Lattice) -> float:
    """The field of view from head to foot, in millimetres."""
    return float(np.abs(lattice.affine[2, :3]) @ lattice.shape)


def cast(mesh: Mesh, rays: np.ndarray) -> View:
    points, normals = np.full((2, *rays.shape[:2], 3), np.nan, "f4")
    if len(mesh.triangles):
        open3d = load_open3d()
        scene = open3d.t.geometry.RaycastingScene(nthreads=1)
        scene.add_triangles(open3d.core.Tensor(mesh.vertices), open3d.core.Tensor(mesh.triangles.astype("u4")))
        hits = {name: found.numpy() for name, found in scene.cast_rays(open3d.core.Tensor(rays), nthreads=1).items()}
        hit = np.isfinite(hits["t_hit"])
        if mesh.normals is None:
            blend = hits["primitive_normals"][hit]
            blend[(blend * rays[hit, 3:]).sum(1) > 0] *= -1
        else:
            u, v = hits["primitive_uvs"][hit].T
            at_corners = mesh.normals[mesh.triangles[hits["primitive_ids"][hit]]]
            blend = np.einsum("cn,ncx->nx", [1 - u - v, u, v], at_corners)
        normals[hit] = blend / np.maximum(np.linalg.norm(blend, axis=1, keepdims=True), 1e-9)
        points[hit] = rays[hit, :3] + rays[hit, 3:] * hits["t_hit"][hit, None]
    return View(points, normals)


def grey_of_normal(view: View) -> np.ndarray:
    """The published shading: the absolute normal, read as red, green and blue, and turned grey."""
    return np.nan_to_num(255 * np.abs(view.normals) @ LUMINANCE).astype("u1")


def lambert(view: View, pose: np.ndarray, light_degrees: float) -> np.ndarray:
    """Matt shading, with the light this far above the camera."""
    angle = np.radians(light_degrees)
    light = pose[:3, :3] @ [0, np.cos(angle), np.sin(angle)] / size_of(pose)
    return np.nan_to_num(255 * (0.12 + 0.88 * (view.normals @ light).clip(0))).round().astype("u1")
