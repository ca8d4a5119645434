#!/usr/bin/env python3
"""Measures a durable group of this code beside one of the first release, in turns, on the disk of the
temporary directory. See docs/performance.md. It needs the git history. The exit status is 0 if every
measurement was taken, whether or not targets were missed.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from builds import COMMAND, ROOT, build, first_release

# How many times better than the release's each figure is to be.
TARGETS = {"latency_us": 3, "rate_at_1_kib": 2.5, "writes": 3, "reads": 5, "lone_reads": 5}
CALLS = "calls-bench"
# Long enough for either log to be compacted many times, as in a group that has run for a while.
LASTING_SECONDS = 40


def measure(command: Path, calls: Path) -> dict[str, float]:
    def bench(size: int, seconds: int = 3) -> dict[str, float]:
        flags = ["--json", "--order=consensus", f"--data-dir={tempfile.gettempdir()}", f"--size={size}"]
        flags.append(f"--seconds={seconds}")
        report: dict[str, float] = json.loads(subprocess.check_output([command, "bench", *flags]))
        return report

    small, new_log, large = bench(100), bench(1024), bench(1024, LASTING_SECONDS)
    figures: dict[str, float] = json.loads(subprocess.check_output([calls]))
    return figures | {
        "latency_us": small["latency_p50_us"],
        "rate_at_100_b": small["deliveries_per_second"],
        "new_log_1_kib": new_log["deliveries_per_second"],
        "rate_at_1_kib": large["deliveries_per_second"],
    }


def build_both() -> list[Path]:
    old = first_release()
    shutil.copy2(ROOT / f"integration-tests/src/bin/{CALLS}.rs", old / "node/examples")
    return [
        build(old, COMMAND),
        build(old, ["--package=ordercast", f"--example={CALLS}"]),
        build(ROOT, COMMAND),
        build(ROOT, ["--package=ordercast-integration-tests", f"--bin={CALLS}"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="take the median of so many (3)")
    parser.add_argument(
        "--built",
        type=Path,
        nargs=4,
        metavar="FILE",
        help=f"the release's command and its {CALLS}, and then this code's, if they are built",
    )
    args = parser.parse_args()
    programs = args.built or build_both()
    runs = [(measure(*programs[:2]), measure(*programs[2:])) for _ in range(max(1, args.runs))]
    print(f"{'':14}{'release':>10}{'current':>10}{'ratio':>7}")
    for name in runs[0][0]:
        old, new = (median(run[side][name] for run in runs) for side in range(2))
        ratio = old / new if name == "latency_us" else new / old
        target = TARGETS.get(name)
        verdict = f"  target {target}: {'met' if ratio >= target else 'MISSED'}" if target else ""
        print(f"{name:14}{old:10.0f}{new:10.0f}{ratio:7.1f}{verdict}")


if __name__ == "__main__":
    main()
