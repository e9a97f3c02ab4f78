"""Every array in the store, declared once."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: str
    dims: tuple[str, ...]

    def checked(self, values: np.ndarray) -> np.ndarray:
        if values.ndim != len(self.dims):
            raise ValueError(f"{self.name} has dimensions {self.dims}, but its values have shape {values.shape}")
        return values.astype(self.dtype, casting="same_kind", copy=False)


#: A scan's stored values, in their own type. `t` is there only for a scan with several frames.
VOXELS = Variable("voxels", "", ("t", "z", "y", "x"))
#: Millimetres by which the skin lies beyond the average head's, along each ray; NaN where it was not seen.
FACE_DEPTHS = Variable("face_depths", "float32", ("face_ray",))
HEAD_DEPTHS = Variable("head_depths", "float32", ("head_ray",))
#: The same for the surface on which the fill of a defacing lies.
FLOOR_DEPTHS = Variable("floor_depths", "float32", ("face_ray",))
#: The skin in front of the camera, in world millimetres.
VERTICES = Variable("vertices", "float32", ("vertex", "axis"))
TRIANGLES = Variable("triangles", "int32", ("triangle", "corner"))
#: The scan's thickness, from the front and from the side.
SILHOUETTES = Variable("silhouettes", "uint8", ("row", "column"))
#: Through the midline, the orbits and the mouth, each before and after defacing.
SLICES = Variable("slices", "uint8", ("slice_row", "slice_column"))
#: The world point that each pixel shows; NaN where it shows nothing.
SURFACE = Variable("surface", "float32", ("row", "column", "axis"))
PIXELS = Variable("pixels", "uint8", ("row", "column"))
#: The picture by the default rendering, kept beside any other because verdicts rest on it.
DEFAULT_PIXELS = Variable("default_pixels", "uint8", ("default_row", "default_column"))
#: Across, down and away from the camera, in widths of the picture.
LANDMARKS = Variable("landmarks", "float32", ("landmark", "axis"))
#: The same landmarks on the skin, in world millimetres; NaN where one lies off it.
WORLD_LANDMARKS = Variable("world_landmarks", "float32", ("landmark", "axis"))
#: What a matcher compares, one flattened row for each member of a block.
FEATURES = Variable("features", "float32", ("member", "feature"))
#: One tile of a distance matrix; NaN where two faces have too little in common to compare.
DISTANCES = Variable("distances", "float32", ("query", "gallery"))
#: The bytes of each of MediaPipe's models.
FACE_MODELS = {name: Variable(f"{name}_model", "uint8", (f"{name}_byte",)) for name in ("near", "far", "mesh")}


def variable_named(name: str) -> Variable:
    return next(found for found in globals().values() if isinstance(found, Variable) and found.name == name)
