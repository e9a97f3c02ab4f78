"""Deface a cohort in AutoPET's layout, and check the copy with code that defacing does not use."""

import argparse
import json
from pathlib import Path

import nibabel as nib
import numpy as np
import open3d as o3d
import zarr

from benchmarks.matching import print_matching
from benchmarks.measuring import petveil, read_rows, read_summary


def voxels(path: Path) -> np.ndarray:
    return np.asanyarray(nib.load(path).dataobj)


def count_harm(cohort: Path, out: Path, truth: Path) -> None:
    """Brain masks are `truth/<patient folder>.nii.gz`, on the PET's grid."""
    harmed = {"brain": 0, "lesion": 0, "outside the saved mask": 0}
    for row in read_rows(out / "scans.csv"):
        if row["outcome"] != "defaced":
            continue
        source = cohort / row["path"]
        changed = voxels(source) != voxels(out / "cohort" / row["released_path"])
        harmed["outside the saved mask"] += int(changed[voxels(out / "masks" / row["path"]) == 0].sum())
        for name, path in (
            ("brain", truth / f"{source.parents[1].name}.nii.gz"),
            ("lesion", source.parent / "SEG.nii.gz"),
        ):
            if path.exists():
                mask = voxels(path) > 0
                finer = changed.shape[0] // mask.shape[0]
                harmed[name] += int(changed[mask.repeat(finer, 0).repeat(finer, 1)].sum())
    print("  voxels changed in:", harmed)


def face_cloud(group: Path) -> o3d.geometry.PointCloud:
    """The rendered skin from above the brow to the chin, in the frame of the head."""
    pose = np.array(json.loads((group / "head/zarr.json").read_text())["attributes"]["receipt"]["facts"]["pose"])
    points = zarr.open_array(group / "picture/surface")[::3, ::3].reshape(-1, 3)
    points = (points[np.isfinite(points).all(1)] - pose[:3, 3]) @ pose[:3, :3] / np.cbrt(np.linalg.det(pose[:3, :3]))
    x, y, z = points.T
    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points[(abs(x) < 60) & (y > 40) & (z < 50) & (z > -95)]))
    cloud.estimate_normals()
    return cloud


def gap(query: o3d.geometry.PointCloud, target: o3d.geometry.PointCloud) -> float:
    registration = o3d.pipelines.registration
    method, stop = (
        registration.TransformationEstimationPointToPlane(),
        registration.ICPConvergenceCriteria(max_iteration=8),
    )
    fit = registration.registration_icp(query, target, 30, np.eye(4), method, stop)
    pairs = np.asarray(fit.correspondence_set)
    moved = np.asarray(query.points) @ fit.transformation[:3, :3].T + fit.transformation[:3, 3]
    offsets = moved[pairs[:, 0]] - np.asarray(target.points)[pairs[:, 1]]
    return float(np.abs((offsets * np.asarray(target.normals)[pairs[:, 1]]).sum(1)).mean()) if len(pairs) else np.inf


def match_by_clouds(out: Path, patients: int) -> None:
    """A matcher that shares nothing with `surface`: Open3D's point-to-plane ICP on each pair of rendered faces."""
    ids: dict[str, dict[str, str]] = {"PET": {}, "CT": {}}
    for row in read_rows(out / "scans.csv"):
        if row["in_matching"] == "yes" and row["outcome"] == "defaced":
            ids[row["modality"]][row["patient"]] = row["id"]
    names = sorted(ids["PET"].keys() & ids["CT"].keys())[:patients]
    gallery = [face_cloud(out / "store.zarr/scans" / ids["CT"][name]) for name in names]
    for section, modality in (("scans", "PET"), ("defaced", "PET"), ("defaced", "CT")):
        queries = [face_cloud(out / "store.zarr" / section / ids[modality][name]) for name in names]
        gaps = np.array([[gap(query, target) for target in gallery] for query in queries])
        ranks = 1 + (gaps < np.diag(gaps)[:, None]).sum(1)
        label = f"{'original' if section == 'scans' else 'defaced'} {modality}"
        print(f"  cloud ICP, {label}: top-1 {(ranks == 1).mean():.1%}, median rank {np.median(ranks)} of {len(names)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--truth", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--extent", default="skin")
    parser.add_argument("--cloud-patients", type=int, default=60)
    args = parser.parse_args()
    cost = petveil("deface", args.cohort, "--out", args.out, "--extent", args.extent)
    summary = read_summary(args.out)
    print(f"{args.cohort.name}: {cost}")
    for name in ("modalities", "outcomes", "withheld", "landmarks_after", "changes"):
        print(f"  {name}: {summary[name]}")
    print_matching(summary)
    count_harm(args.cohort, args.out, args.truth)
    if args.cloud_patients:
        match_by_clouds(args.out, args.cloud_patients)


if __name__ == "__main__":
    main()
