"""Audit cohorts, and print their verdicts and matching rates.

With --predict-from, also check the estimate at scale: parts of each cohort predict the whole. With --deface, deface
them instead, and also print what an attacker finds who has learned from pairs of defaced and original scans.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.measuring import petveil, read_rows, read_summary
from petveil.pipeline.matching.cells import cell_depths
from petveil.pipeline.matching.face_model import LearnedDistance
from petveil.pipeline.matching.learning import FOLDS, fold_of
from petveil.pipeline.matching.ranks import Rate, rank_by_patient, rate
from petveil.pipeline.matching.scale import top_1_among
from petveil.storage.store.groups import Store
from petveil.storage.store.variables import FACE_DEPTHS, FLOOR_DEPTHS, Variable


def in_words(found: Rate) -> str:
    return f"{found['rate']:.1%} ({found['low']:.1%} to {found['high']:.1%})"


def print_matching(summary: dict) -> None:
    others = (
        entry | {"query": f"{one['query']} to {one['gallery']}{', across visits' * one['across_visits']}"}
        for one in summary.get("pairings", [])
        for entry in one["matching"]
    )
    for entry in (*summary["matching"], *others):
        name = " ".join(filter(None, [entry["matcher"], entry.get("stage"), entry.get("query")]))
        print(
            f"  {name}: top-1 {in_words(entry['top']['1'])}, median rank "
            f"{entry['median_rank']}, {entry['queries']} queries, {entry['misses']} misses, gallery {entry['gallery']}"
        )


def stored_cells(out: Path, section: str, modality: str, variable: Variable = FACE_DEPTHS) -> dict[str, np.ndarray]:
    """By patient, for a cohort with one study of each."""
    root = Store.open(out).root / section
    return {
        row["patient"]: cell_depths((root / row["id"] / "head").read(variable)[None])[0]
        for row in read_rows(out / "scans.csv")
        if (row["in_matching"], row["modality"]) == ("yes", modality)
        and (section == "scans" or row["outcome"] == "defaced")
    }


def learned_ranks(
    queries: dict[str, np.ndarray], gallery: dict[str, np.ndarray], asked: Sequence[str], teachers: Sequence[str]
) -> dict[str, np.ndarray]:
    """Of the `asked` patients among each other, each by a model of the `teachers` who are outside their fold."""

    def rows(faces: dict[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
        return np.array([faces[name] for name in names])

    folds, distances = np.array([fold_of(name) for name in asked]), np.empty((len(asked), len(asked)))
    for fold in range(FOLDS):
        seen = [name for name in teachers if fold_of(name) != fold]
        distance = LearnedDistance(rows(queries, seen), rows(gallery, seen), rows(gallery, asked))
        distances[folds == fold] = distance(rows(queries, asked)[folds == fold])
    labels = np.arange(len(asked)).repeat(2).reshape(-1, 2)
    return rank_by_patient(distances, labels, labels)


def check_estimate(pets: dict[str, np.ndarray], cts: dict[str, np.ndarray], part: int) -> None:
    everyone = sorted(pets.keys() & cts.keys())
    for start in range(0, len(everyone) - part + 1, part):
        some = everyone[start : start + part]
        found = learned_ranks(pets, cts, some, some)
        (estimate,) = top_1_among([len(everyone)], found["own"], found["stranger"], some, part)
        actual = rate(learned_ranks(pets, cts, everyone, some)["rank"] == 1, everyone)
        print(
            f"  among {part}: {in_words(rate(found['rank'] == 1, some))}. Among {len(everyone)}: estimated "
            f"{in_words(estimate)}, measured with the same model {in_words(actual)}"
        )


def attack_defaced(out: Path) -> None:
    cts = stored_cells(out, "scans", "CT")
    for modality in ("PET", "CT"):
        for name, variable in (("new skin", FACE_DEPTHS), ("floor", FLOOR_DEPTHS)):
            defaced = stored_cells(out, "defaced", modality, variable)
            patients = sorted(defaced.keys() & cts.keys())
            ranks = learned_ranks(defaced, cts, patients, patients)["rank"]
            print(
                f"  learned from defaced pairs, {name} of {modality}: top-1 {in_words(rate(ranks == 1, patients))}, "
                f"median rank {np.nanmedian(ranks):g} of {len(patients)}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="a folder for each cohort is made in it")
    parser.add_argument("--predict-from", type=int, metavar="PATIENTS")
    parser.add_argument("--deface", action="store_true")
    args = parser.parse_args()
    for cohort in args.cohorts:
        out = args.out / cohort.name
        cost = petveil("deface" if args.deface else "audit", cohort, "--out", out)
        summary = read_summary(out)
        print(f"{cohort.name}: {cost}\n  {summary['modalities']}")
        print("  placed:", {row["modality"]: f"{row['rate']:.1%}" for row in summary["landmarks"]})
        print_matching(summary)
        if args.predict_from:
            check_estimate(stored_cells(out, "scans", "PET"), stored_cells(out, "scans", "CT"), args.predict_from)
        if args.deface:
            attack_defaced(out)


if __name__ == "__main__":
    main()
