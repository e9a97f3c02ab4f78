"""Save synthetic studies in AutoPET's layout."""

from typing import TYPE_CHECKING

from petveil.storage.files import Location, replacing, write_file

if TYPE_CHECKING:
    import numpy as np

#: A report on a cohort that holds this file says that its people are synthetic.
SYNTHETIC_NOTE = "SYNTHETIC.txt"


def mark_synthetic(folder: Location, recipe: str) -> None:
    note = f"These scans show people who do not exist. They were made by: petveil phantom {recipe}\n"
    write_file(folder / SYNTHETIC_NOTE, note, private=False)


def save_volume(path: Location, voxels: np.ndarray, affine: np.ndarray) -> None:
    """`voxels` are indexed x, y, z."""
    import nibabel as nib

    from petveil.storage.formats.nifti_writer import write_clean

    header = nib.Nifti1Image(voxels, affine).header
    header.set_xyzt_units("mm")
    header.set_slope_inter(1, 0)
    with replacing(path, private=False) as file:
        write_clean(file, header, [voxels.T.copy()], name=path.name)
