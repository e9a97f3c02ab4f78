"""Write and read scans in each format with libraries that share no code with petveil's readers."""

import nibabel as nib
import numpy as np
import SimpleITK as sitk

TO_LPS = np.diag([-1, -1, 1, 1])


def save_as(path, voxels, affine, *, compressed=False, is_vector=False):
    """`voxels` are indexed x, y, z and perhaps frame. ITK's formats get a patient's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".nii", ".mgz", ".mgh"):
        nib.save((nib.Nifti1Image if path.suffix == ".nii" else nib.MGHImage)(voxels, affine), path)
        return path
    image = sitk.GetImageFromArray(voxels.transpose(2, 1, 0, 3) if is_vector else voxels.T, isVector=is_vector)
    count, steps = image.GetDimension(), np.eye(4)
    steps[:3, :3] = (TO_LPS @ affine)[:3, :3]
    spacing = np.linalg.norm(steps, axis=0)
    image.SetSpacing(spacing[:count].tolist())
    image.SetDirection((steps / spacing)[:count, :count].ravel().tolist())
    image.SetOrigin([*(TO_LPS @ affine)[:3, 3].tolist(), 0][:count])
    image.SetMetaData("PatientName", "Anna")
    sitk.WriteImage(image, path, compressed)
    return path


def itk_affine(image):
    steps = np.reshape(image.GetDirection(), (image.GetDimension(), -1)) * image.GetSpacing()
    return TO_LPS @ nib.affines.from_matvec(steps[:3, :3], image.GetOrigin()[:3])


def load(path):
    """The voxels, indexed x, y, z, and their affine."""
    if path.suffix in (".nii", ".gz", ".mgz", ".mgh"):
        return np.asarray(nib.load(path).dataobj), nib.load(path).affine
    image = sitk.ReadImage(path)
    return sitk.GetArrayFromImage(image).T, itk_affine(image)
