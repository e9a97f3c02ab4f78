"""Small scans that need a person, and the review app on loopback."""

import subprocess
import sys
from contextlib import contextmanager

import httpx
import nibabel as nib
import numpy as np
from scipy import ndimage

from petveil.pipeline.faces.marked import FEATURES
from tests.flows.deface.test_lesions import ball
from tests.scans import save, study

BY = {"by": "Custodian", "reason": "looked at it"}
CHEEK = (42, 62, -30)


def save_knee(path, seed=0):
    """Too small a view to rule out a face, so it is read but not assessed."""
    x, y, _ = np.mgrid[-15:15, -15:15, 0:16]
    values = np.where(x * x + 1.4 * y * y < 150, 40, -1000) + np.random.default_rng(seed).integers(0, 9, x.shape)
    values[(x - 3) ** 2 + y * y < 16] = 700
    save(path, values.astype("i2"), np.diag([2.5, 2.5, 2.5, 1]))
    image = nib.load(path, mmap=False)
    image.header["descrip"] = b"MARKER"
    nib.save(nib.Nifti1Image(np.asarray(image.dataobj), image.affine, image.header), path)


def save_blank(path, value=0):
    """It passes at once, as having no head."""
    save(path, np.full((8, 8, 8), value, "i2"), np.diag([4, 4, 4, 1]))


def save_hot_cheek(folder):
    drawn = study(props=())
    uptake = ndimage.gaussian_filter(ball(drawn, CHEEK, 10).astype("f4") * 9, 1)
    save(folder / "pet.nii", drawn.pet + uptake, drawn.affine)
    save(folder / "ct.nii", drawn.ct.round().astype("i2"), drawn.affine)
    return drawn, uptake > uptake.max() / 2


def nose_and_eyes(drawn):
    return nib.affines.apply_affine(drawn.head_to_world, FEATURES * drawn.shape.stretch)


@contextmanager
def served(out, *options):
    """Yields the command's process and the link that it printed."""
    command = [sys.executable, "-m", "petveil", "review", str(out), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            yield process, process.stdout.readline().strip()
        finally:
            process.terminate()
            process.communicate()


class Tab(httpx.Client):
    """Does over HTTP what the page does."""

    def __init__(self, link):
        address, token = link.split("#")
        options = {"limits": httpx.Limits(max_keepalive_connections=0), "timeout": 120, "trust_env": False}
        super().__init__(base_url=f"{address}api", headers={"Authorization": f"Bearer {token}"}, **options)

    def scan(self, scan_id):
        return self.get(f"scans/{scan_id}").raise_for_status().json()

    def decide(self, scan, act):
        return self.post(f"scans/{scan['id']}", json={"seen": scan["seen"], "act": act, **BY})
