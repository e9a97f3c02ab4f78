"""The CPU time of auditing one scan, and of `--help`, beside another petveil, such as an earlier release.

python -m benchmarks.start_up SCAN OTHER/bin/petveil
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measuring import Cost, measure, read_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("other", type=Path, help="the other program")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)  # the figures are those of a machine with no set-up
    programs = {"this": [sys.executable, "-m", "petveil"], "other": ["env", "-u", "PYTHONPATH", options.other]}
    costs: dict[str, dict[str, list[Cost]]] = {}
    verdicts = set()
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(options.repeats + 1):
            for name, program in programs.items():
                out = Path(folder, f"{name}-{turn}")
                audit = ["audit", options.scan, "--out", out]
                for row, words in {"audit": audit, "audit again": audit, "--help": ["--help"]}.items():
                    cost = measure(*program, *words, allowed=(0,))
                    if turn:  # the first run compiles, and fetches the face models
                        costs.setdefault(row, {}).setdefault(name, []).append(cost)
                verdicts.add(tuple(row["verdict"] for row in read_rows(out / "scans.csv")))
    if len(verdicts) > 1:
        sys.exit(f"the verdicts differ: {verdicts}")
    print(
        f"Seconds of CPU time, as medians of {options.repeats} runs.\n\n| | This | Other | Ratio |\n|---|---|---|---|"
    )
    for row, by_program in costs.items():
        this, other = (median(cost.cpu for cost in by_program[name]) for name in programs)
        print(f"| `{row}` | {this:.2f} | {other:.2f} | {this / other:.2f} |")


if __name__ == "__main__":
    main()
