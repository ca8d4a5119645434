#!/usr/bin/env python3
"""Measures this code on long links, on both runtimes, with typed messages, in large groups and under
a fixed load, each in turn with what it is to be compared to. See docs/performance.md. It needs the
git history and a C compiler.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from builds import COMMAND, ROOT, build, first_release
from report import MEMORY, P50, RATE, rate, table
from shapes import Run

ORDERS = ["sequencer", "consensus"]
OF_RELEASE = ["--size=100", "--size=1024"]
CASES = [
    *OF_RELEASE,
    "--size=100 --runtime=multi-thread",
    *(f"--size=1024 --payload={payload}" for payload in ["string", "bytes", "vec"]),
    *(f"--size=1024 --round-trip-ms={millis}" for millis in [0, 20, 70]),
    *(f"--size=100 --members={members}" for members in [8, 64]),
]


def run(*command: str | Path) -> Run:
    return dict(json.loads(subprocess.check_output(command)))


def measure(release: Path, command: Path, tcp: Path, order: str) -> dict[str, Run]:
    def bench(program: Path, flags: str) -> Run:
        return run(program, "bench", "--json", f"--order={order}", *flags.split())

    runs = {}
    for flags in CASES:
        if flags in OF_RELEASE:
            runs[f"version 0.1.0, `{flags}`"] = bench(release, flags)
        runs[f"`{flags}`"] = bench(command, flags)
    full = runs[f"`{CASES[0]}`"][RATE]
    for part in [2, 10]:
        offered = int(full / part)
        runs[f"1/{part} of the full rate"] = bench(command, f"--rate={offered}")
        runs[f"the same 1/{part}, over raw TCP"] = run(tcp, "100", "3", str(offered))
    return runs


def cell(runs: list[Run]) -> str:
    def middle(field: str) -> float:
        return median(each[field] for each in runs)

    if runs[0].get("loaded_p99_us") is not None:
        return f"p99 {middle('loaded_p99_us') / 1000:.2f} ms"
    return f"{rate(middle(RATE))}, {middle(P50):,.0f} µs, {middle(MEMORY):.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="take the median of so many (3)")
    parser.add_argument(
        "--built", type=Path, nargs=2, metavar="FILE", help="the release's command and this code's, if they are built"
    )
    args = parser.parse_args()
    release, command = args.built or [build(first_release(), COMMAND), build(ROOT, COMMAND)]
    with tempfile.TemporaryDirectory() as scratch:
        tcp = Path(scratch, "tcp")
        subprocess.run(["cc", "-O2", "-Wall", Path(__file__).with_name("tcp.c"), "-o", tcp], check=True)
        rounds = [{order: measure(release, command, tcp, order) for order in ORDERS} for _ in range(max(1, args.runs))]
    cases = rounds[0][ORDERS[0]]
    rows = [[case, *(cell([each[order][case] for each in rounds]) for order in ORDERS)] for case in cases]
    print(table(["", *ORDERS], rows))


if __name__ == "__main__":
    main()
