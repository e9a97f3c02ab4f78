"""Save synthetic studies in AutoPET's layout, or as a DICOM export."""

from datetime import timedelta
from typing import TYPE_CHECKING

from petveil.storage.files import Location, replacing, write_file

if TYPE_CHECKING:
    import numpy as np

    from petveil.pipeline.phantom.study import Study

#: A report on a cohort that holds this file says that its people are synthetic.
SYNTHETIC_NOTE = "SYNTHETIC.txt"
BETWEEN_VISITS, SKIN_HU = timedelta(weeks=12), -480


def mark_synthetic(folder: Location, recipe: str) -> None:
    note = f"These scans show people who do not exist. They were made by: petveil phantom {recipe}\n"
    write_file(folder / SYNTHETIC_NOTE, note, private=False)


def save_export(folder: Location, study: Study, visit: int) -> None:
    """CT, PET in Bq/mL, and an RTSTRUCT of the body and any lesions. The folder above names the patient."""
    import numpy as np

    from petveil.pipeline.grid import Grid
    from petveil.storage.formats.dicom import synthetic

    ct, pet = (Grid(np.ascontiguousarray(voxels.T), study.affine[:, [2, 1, 0, 3]]) for voxels in (study.ct, study.pet))
    structures = [synthetic.Structure("Body", "EXTERNAL", _body(ct.values))]
    if study.lesions.any():
        structures.append(synthetic.Structure("GTV", "GTV", study.lesions.T > 0))
    when = synthetic.Study.when + visit * BETWEEN_VISITS
    synthetic.Study(folder.parent.name, when).write(folder, ct, pet, structures)


def _body(ct: np.ndarray) -> np.ndarray:
    import numpy as np
    from scipy.ndimage import binary_fill_holes

    return np.stack([binary_fill_holes(plane > SKIN_HU) for plane in ct])


def save_volume(path: Location, voxels: np.ndarray, affine: np.ndarray) -> None:
    """`voxels` are indexed x, y, z."""
    from petveil.storage.formats.nibabel_alone import nib
    from petveil.storage.formats.nifti_writer import write_clean

    header = nib.Nifti1Image(voxels, affine).header
    header.set_xyzt_units("mm")
    header.set_slope_inter(1, 0)
    with replacing(path, private=False) as file:
        write_clean(file, header, [voxels.T.copy()], name=path.name)
