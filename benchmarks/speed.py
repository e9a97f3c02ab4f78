"""Time petveil beside the plain recipe on whole-body studies, counting every child process.

The cohort is in AutoPET's layout, with SUV.nii.gz and CTres.nii.gz. The cost of a further study is the slope between a
third of the studies and all of them. Numba's kernels are compiled first, as they are after any earlier run.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.measuring import linked_cohort, measure, petveil
from petveil.storage.cohort.phantoms import save_volume


def with_ten_times_the_voxels(study: Path, path: Path) -> Path:
    image = nib.load(study / "CTres.nii.gz")
    voxels = np.asanyarray(image.dataobj).repeat(2, 0).repeat(2, 1)[:, :, np.arange(int(image.shape[2] * 2.5)) * 2 // 5]
    save_volume(path, voxels, image.affine @ np.diag([0.5, 0.5, 0.4, 1]))
    return path


def without_its_head(study: Path, cohort: Path) -> Path:
    """Ruling a head out takes longer than finding one."""
    folder = cohort / study.parent.name / study.name
    for name in ("CTres.nii.gz", "SUV.nii.gz"):
        image = nib.load(study / name)
        save_volume(folder / name, np.asanyarray(image.dataobj)[:, :, : image.shape[2] * 5 // 8], image.affine)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--steps", default="audit,deface,headless,large")
    args = parser.parse_args()
    steps = args.steps.split(",")
    studies = sorted(path.parent for path in args.cohort.glob("*/*/SUV.nii.gz"))
    few = studies[: len(studies) // 3]
    further = len(studies) - len(few)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = linked_cohort(few, folder / "few")
        petveil("deface", linked_cohort(studies[:2], folder / "two"), "--out", folder / "warm")
        plain_few, plain = (measure(sys.executable, "-m", "benchmarks.plain_recipe", *part) for part in (few, studies))
        each = (plain.cpu - plain_few.cpu) / further
        print(f"plain recipe, {len(studies)} studies: {plain}; {each:.2f} s for each further study")
        print(f"  in the kernel: {(plain.kernel - plain_few.kernel) / further:.2f} s", flush=True)
        for verb in [step for step in steps if step in ("audit", "deface")]:
            first, whole = (
                petveil(verb, cohort, "--out", folder / f"{verb}-{cohort.name}") for cohort in (small, args.cohort)
            )
            slope = (whole.cpu - first.cpu) / further
            print(f"{verb}: {whole}; {whole.cpu / plain.cpu:.0%} of the plain recipe")
            print(f"  each further study: {slope:.2f} s, 1/{each / slope:.1f} of the plain recipe")
            print(f"    in the kernel: {(whole.kernel - first.kernel) / further:.2f} s")
            again = petveil(verb, args.cohort, "--out", folder / f"{verb}-{args.cohort.name}")
            print(f"  again, with nothing to do: {again}")
            if verb == "audit":
                (folder / "other.toml").write_text("[rendering]\nlight_degrees = 35\npet_smoothing_mm = 3\n")
                first, whole = (
                    petveil(verb, cohort, "--out", folder / f"{verb}-{cohort.name}", "--config", folder / "other.toml")
                    for cohort in (small, args.cohort)
                )
                slope = (whole.cpu - first.cpu) / further
                print(f"  rendering again: {whole}; {whole.cpu / plain.cpu:.0%} of the plain recipe")
                print(f"    each further study: {slope:.2f} s, 1/{each / slope:.0f} of the plain recipe")
            sys.stdout.flush()
        if "headless" in steps:
            headless = [without_its_head(study, folder / "headless") for study in studies[: 2 * len(few)]]
            parts = (headless[: len(few)], headless)
            recipes = [measure(sys.executable, "-m", "benchmarks.plain_recipe", *part).cpu for part in parts]
            cohorts = (linked_cohort(part, folder / f"headless-{len(part)}") for part in parts)
            audits = [petveil("audit", cohort, "--out", f"{cohort}-out").cpu for cohort in cohorts]
            ours, theirs = ((second - first) / len(few) for first, second in (audits, recipes))
            print(f"audit, each further study cut below the neck: {ours:.2f} s, against {theirs:.2f} s")
        if "large" in steps:
            large = with_ten_times_the_voxels(studies[0], folder / "large/ct.nii.gz")
            for verb in ("audit", "deface"):
                print(f"{verb}, ten times the voxels: {petveil(verb, large, '--out', folder / 'large-out')}")


if __name__ == "__main__":
    main()
