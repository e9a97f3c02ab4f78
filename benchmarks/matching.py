"""Audit cohorts, and print their verdicts and matching rates."""

import argparse
from pathlib import Path

from benchmarks.measuring import petveil, read_summary


def print_matching(summary: dict) -> None:
    for entry in summary["matching"]:
        first = entry["top"]["1"]
        name = " ".join(filter(None, [entry["matcher"], entry.get("stage"), entry.get("query")]))
        print(
            f"  {name}: top-1 {first['rate']:.1%} ({first['low']:.1%} to {first['high']:.1%}), median rank "
            f"{entry['median_rank']}, {entry['queries']} queries, {entry['misses']} misses, gallery {entry['gallery']}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="a folder for each cohort is made in it")
    args = parser.parse_args()
    for cohort in args.cohorts:
        cost = petveil("audit", cohort, "--out", args.out / cohort.name)
        summary = read_summary(args.out / cohort.name)
        print(f"{cohort.name}: {cost}\n  {summary['modalities']}")
        print("  placed:", {row["modality"]: f"{row['rate']:.1%}" for row in summary["landmarks"]})
        print_matching(summary)


if __name__ == "__main__":
    main()
