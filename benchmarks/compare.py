"""Compare our times in two ``--json`` runs: ``python -m benchmarks.compare BEFORE AFTER``."""

import json
import sys
from pathlib import Path

from benchmarks.harness import format_duration

MIN_ACCEPTABLE_SPEEDUP = 0.9


def read_times(path):
    records = map(json.loads, Path(path).read_text(encoding="utf-8").splitlines())
    return {
        f"{record['suite']}: {record['name']}": record["seconds"]
        for record in records
        if "seconds" in record
    }


def print_comparison(before_path, after_path):
    """Print a Markdown table of the cases in both runs, with regressions in bold."""
    before, after = read_times(before_path), read_times(after_path)
    print("| Case | Before | After | Speed-up |\n|---|--:|--:|--:|")
    for name in filter(after.__contains__, before):
        speedup = before[name] / after[name]
        text = f"{speedup:.2f}" if speedup >= MIN_ACCEPTABLE_SPEEDUP else f"**{speedup:.2f}**"
        durations = " | ".join(format_duration(times[name]) for times in (before, after))
        print(f"| {name} | {durations} | {text} |")


if __name__ == "__main__":
    print_comparison(*sys.argv[1:])
