import nibabel as nib
import numpy as np
import pytest

from petveil.readers.rating.images import Painter
from petveil.readers.rating.study import Image, Study
from tests.formats import save_as


@pytest.mark.parametrize(("scan", "mask"), [(".nrrd", ".mhd"), (".mha", ".mgz"), (".mgz", ".nhdr")])
def test_each_format_gives_the_picture_of_nifti(tmp_path, scan, mask):
    voxels = np.random.default_rng(0).integers(-200, 300, (12, 14, 6)).astype("i2")
    marked = np.zeros(voxels.shape, "u1")
    marked[2:5, 3:9, 4] = 1
    affine = nib.affines.from_matvec(np.diag([-1, 2, 3]), [4, 5, 6])
    painter, digests = Painter(Study.model_construct(window=400, level=40), tmp_path / "study.toml"), set()
    for own, other in ((".nii", ".nii"), (scan, mask)):
        save_as(tmp_path / f"ct{own}", voxels, affine)
        save_as(tmp_path / f"mask{other}", marked, affine)
        digests.add(painter.draw(Image(id="one", path=f"ct{own}", mask=f"mask{other}")).digest)
    assert len(digests) == 1
