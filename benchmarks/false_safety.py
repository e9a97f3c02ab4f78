"""Hunt for false safety: deface random synthetic scenes, and compare with what is truly in them.

Seven of petveil's own scenes in eight have a head. With --heads, every scene holds one from that cohort instead: in
AutoPET's layout, with CTres.nii.gz and perhaps SUV.nii.gz in one frame. With --alone, the PET and the CT are filed as
different patients, so that each must be defaced without the other.
"""

import argparse
import shutil
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.measuring import petveil, read_rows
from benchmarks.reposed import repose
from petveil.pipeline.phantom import head
from petveil.pipeline.phantom.canvas import Canvas
from petveil.pipeline.phantom.study import Scene, distort, draw_study, random_scene
from petveil.pipeline.surfaces.sculpt import ANATOMY
from petveil.storage.cohort.phantoms import save_volume

BATCH = 144
FEATURES = np.array([ANATOMY[name] for name in ("nose_tip", "nasion", "glabella", "right_eye", "mouth", "chin")])
FEATURES = np.vstack([FEATURES, FEATURES[3] * [-1, 1, 1]])


@dataclass(frozen=True)
class Drawn:
    voxels: np.ndarray
    affine: np.ndarray
    features: np.ndarray
    brain: np.ndarray | None


def sculpted(seed: int, number: int, scene: Scene) -> dict[str, Drawn]:
    study = draw_study(seed, number, scene)
    ct, pet = (
        nib.affines.apply_affine(pose, FEATURES * study.shape.stretch)
        for pose in (study.head_to_world, study.pet_head_to_world)
    )
    canvas = Canvas(study.affine[:3, 3], np.array(scene.spacing), study.pet.shape)
    pet_brain = canvas.mask((head.brain(study.shape, scene.size), study.pet_head_to_world))
    return {
        "CT": Drawn(study.ct, study.affine, ct, study.brain.astype("u1")),
        "PET": Drawn(study.pet, study.affine, pet, pet_brain.astype("u1")),
    }


def borrowed(args: argparse.Namespace, number: int, scene: Scene, rng: np.random.Generator) -> dict[str, Drawn]:
    cts = sorted(args.heads.glob("*/*/CTres.nii.gz"))
    ct = cts[number % len(cts)]
    files = {"CT": ct, "PET": ct.with_name("SUV.nii.gz")}
    if args.truth:
        files["brain"] = args.truth / f"{ct.parents[1].name}.nii.gz"
    study = repose({kind: path for kind, path in files.items() if path.exists()}, scene, rng)
    brain, features = study.volumes.pop("brain", None), study.on_skin(FEATURES)
    return {modality: Drawn(voxels, study.affine, features, brain) for modality, voxels in study.volumes.items()}


def write_scene(args: argparse.Namespace, number: int) -> dict[str, dict]:
    rng = np.random.default_rng([args.seed, number])
    with_head = bool(args.heads) or number % 8 > 0
    scene = random_scene(rng, with_head=with_head)
    scans = borrowed(args, number, scene, rng) if args.heads else sculpted(args.seed, number, scene)
    truths = {}
    for modality, drawn in scans.items():
        patient = f"PETCT_{number:05}{len(truths) if args.alone else ''}"
        path = f"{patient}/study/{modality}.nii.gz"
        order = int(rng.integers(2**32))
        for folder, voxels, kind in (("cohort", drawn.voxels, modality), ("brains", drawn.brain, "label")):
            if voxels is not None:
                save_volume(
                    args.folder / folder / path, *distort(voxels, drawn.affine, kind, np.random.default_rng(order))
                )
        truths[path] = {"with_head": with_head, "features": drawn.features.tolist(), "scene": repr(scene)}
    return truths


def faults_of(row: dict[str, str], truth: dict, folder: Path) -> list[str]:
    if not truth["with_head"]:
        return ["headless, but voxels changed"] if row["outcome"] == "defaced" else []
    if row["verdict"] == "no_head":
        return ["HEAD CALLED no_head"] + (["RELEASED WITH ITS FACE"] if row["outcome"] == "no_head" else [])
    if row["outcome"] != "defaced":
        return []
    image = nib.load(folder / "out/masks" / row["path"])
    mask = np.asanyarray(image.dataobj) > 0
    places = nib.affines.apply_affine(np.linalg.inv(image.affine), truth["features"]).round().astype(int)
    places = places[((places >= 0) & (places < mask.shape)).all(1)]
    kept = int((~mask[tuple(places.T)]).sum())
    faults = [f"RELEASED WITH {kept} OF {len(places)} FEATURES IN VIEW"] if kept else []
    brain = folder / "brains" / row["path"]
    return faults + (
        ["BRAIN CHANGED"] if brain.exists() and mask[np.asanyarray(nib.load(brain).dataobj) > 0].any() else []
    )


def hunt(args: argparse.Namespace, numbers: range) -> Counter:
    """Scenes with a fault stay in the folder; the rest are removed, since they would fill a disk."""
    folder = args.folder
    with ProcessPoolExecutor() as pool:
        truths = {path: truth for part in pool.map(partial(write_scene, args), numbers) for path, truth in part.items()}
    petveil("deface", folder / "cohort", "--out", folder / "out", "--extent", args.extent)
    counts = Counter()
    for row in read_rows(folder / "out/scans.csv"):
        truth = truths[row["path"]]
        counts[f"{'with a head' if truth['with_head'] else 'headless'}, {row['verdict']}, {row['outcome']}"] += 1
        for fault in faults_of(row, truth, folder):
            counts[f"fault: {fault}"] += 1
            print(f"{fault}: {row['path']} {truth['scene']}", flush=True)
            patient = row["path"].split("/")[0]
            shutil.copytree(folder / "cohort" / patient, folder / "faults" / patient, dirs_exist_ok=True)
    for name in ("cohort", "brains", "out"):
        shutil.rmtree(folder / name, ignore_errors=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, with 10 GB free")
    parser.add_argument("--scenes", type=int, default=576, help="each gives two scans")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--heads", type=Path, help="a cohort of clean, upright head scans")
    parser.add_argument("--truth", type=Path, help="a brain mask for each of its patients, as PATIENT.nii.gz")
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--extent", choices=("face", "head"), default="face")
    args = parser.parse_args()
    args.folder.mkdir(parents=True)
    counts = Counter()
    for start in range(0, args.scenes, BATCH):
        counts += hunt(args, range(start, min(start + BATCH, args.scenes)))
        print(f"After {min(start + BATCH, args.scenes)} scenes:", dict(sorted(counts.items())), flush=True)


if __name__ == "__main__":
    main()
