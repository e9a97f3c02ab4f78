"""Look at what a defacing wrote."""

import nibabel as nib
import numpy as np

from tests.scans import features, scans, stored


def released(out, path):
    return out / "cohort" / scans(out)[path]["released_path"]


def region_of(out, path):
    return stored(out / "masks" / f"{path}.nii.gz".replace(".nii.gz.nii.gz", ".nii.gz")) > 0


def changed(cohort, out, path):
    assert scans(out)[path]["outcome"] != "withheld", scans(out)[path]
    return stored(cohort / path) != stored(released(out, path))


def feature_voxels(drawn):
    places = nib.affines.apply_affine(np.linalg.inv(drawn.affine), features(drawn)).round().astype(int)
    return tuple(places[((places >= 0) & (places < drawn.ct.shape)).all(1)].T)


def assert_defaced(cohort, out, path, drawn):
    assert scans(out)[path]["outcome"] == "defaced", scans(out)[path]
    region = region_of(out, path)
    assert not changed(cohort, out, path)[~region].any()
    assert not region[drawn.brain | (drawn.lesions > 0)].any()
    assert region[feature_voxels(drawn)].all()


def assert_withheld(out, path, why):
    row = scans(out)[path]
    assert (row["outcome"], row["released_path"]) == ("withheld", ""), row
    assert why in row["outcome_reason"], row["outcome_reason"]
