#!/usr/bin/env python3
"""Runs ordercast, Corosync CPG, NATS JetStream, etcd and raw TCP in turn on one workload, and says
which of ordercast's speed targets are met. See docs/performance.md. It needs Linux, and uses sudo to make
namespaces. The exit status is 0 if every measurement was taken, whether or not targets were missed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import chart
import report
from shapes import Case, Figures, Plan, Run, Setting, Tools

HERE = Path(__file__).resolve().parent
PACKAGES = "corosync libcpg-dev nats-server libnats-dev etcd-server nghttp2-client iproute2 gcc"
ORDERS = ["sequencer", "vote", "consensus"]

# Each peer runs under all of its settings, and the best counts, column by column.
COROSYNC: dict[str, dict[str, Setting]] = {
    "knet": {"transport": "knet", "mtu": 0, "window": 50, "burst": 17},
    "udpu": {"transport": "udpu", "mtu": 65000, "window": 50, "burst": 17},
}
JETSTREAM_PENDING = [1024, 4096]
ETCD_STREAMS = [64, 256]


def cargo(*arguments: str, env: dict[str, str] | None = None) -> str:
    return subprocess.check_output(["cargo", *arguments], cwd=HERE, text=True, env=env)


def build(scratch: str) -> Tools:
    messages = cargo(
        "build", "--release", "--package=ordercast", "--message-format=json-render-diagnostics"
    )
    built = filter(None, (json.loads(line).get("executable") for line in messages.splitlines()))
    tools = {"ordercast": next(built)}
    sources = {
        "corosync": "member.c corosync.c -lcpg",
        "nats": "member.c nats.c -lnats",
        "tcp": "tcp.c",
    }
    for name, source in sources.items():
        tools[name] = f"{scratch}/{name}"
        if subprocess.call(["cc", "-O2", "-Wall", *source.split(), "-o", tools[name]], cwd=HERE):
            sys.exit(f"cannot build the {name} client. On Debian: apt-get install {PACKAGES}")
    return tools


def cases(args: argparse.Namespace, key: str) -> dict[str, Case]:
    """What `contenders.py` is to run, by name."""
    plan: dict[str, Case] = {}

    def add(
        name: str, run: str, runs: int = args.runs, seconds: int = args.seconds, **settings: Setting
    ) -> None:
        plan[name] = Case(contender=run, runs=runs, seconds=seconds, settings=settings)

    for size in [100, 1024]:
        # Figures that no target depends on are taken once.
        runs = args.runs if size == 100 else 1
        add(f"sequencer/{size}", "ordercast", size=size, order="sequencer")
        add(f"keyed/{size}", "ordercast", runs, size=size, order="sequencer", key_file=key)
        for name, settings in COROSYNC.items():
            add(
                f"corosync/{size}/{name}",
                "corosync",
                args.runs,
                args.seconds,
                size=size,
                **settings,
            )
        add(f"vote/{size}", "ordercast", runs, size=size, order="vote")
        add(f"tcp/{size}", "tcp", runs, size=size, seconds=1)
        add(f"consensus/{size}", "ordercast", runs, size=size, order="consensus")
        for pending in JETSTREAM_PENDING:
            add(f"jetstream/{size}/{pending}", "jetstream", runs, size=size, pending=pending)
        add(
            f"durable/{size}",
            "ordercast",
            runs,
            size=size,
            order="consensus",
            data_dir=args.data_dir,
        )
        for streams in ETCD_STREAMS:
            add(f"etcd/{size}/{streams}", "etcd", runs, size=size, streams=streams, data_dir=args.data_dir)
    for order in ORDERS:
        add(f"idle/{order}", "idle", runs=1, order=order)
        for members, size in report.GROWTH if args.growth else []:
            name = f"growth/{order}/{members}/{size}"
            add(name, "ordercast", runs=1, seconds=1, order=order, members=members, size=size)
    return plan


def over_sockets(args: argparse.Namespace, scratch: str) -> dict[str, list[Run]]:
    tools, key = build(scratch), f"{scratch}/key"
    subprocess.check_output([tools["ordercast"], "keygen", key])
    sudo = ["sudo"] if os.geteuid() else []
    isolate = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    command = [*sudo, *isolate, sys.executable, "-B", str(HERE / "contenders.py")]
    plan = json.dumps(Plan(tools=tools, cases=cases(args, key)))
    runs: dict[str, list[Run]] = json.loads(subprocess.check_output([*command, plan]))
    return runs


def measure(args: argparse.Namespace, scratch: str) -> Figures:
    sockets = over_sockets(args, scratch)
    bench = ["bench", "--package=ordercast-integration-tests", "--bench"]
    wanted = "." if args.growth else "beside tcb|backlog|held back"
    cargo(
        *bench,
        "layers",
        "--",
        wanted,
        "--warm-up-time=0.1",
        "--measurement-time=0.3",
        env=os.environ | {"CRITERION_HOME": scratch},
    )
    nanos = {}
    for run in Path(scratch).glob("**/new"):
        name = json.loads((run / "benchmark.json").read_text())["full_id"]
        nanos[name] = json.loads((run / "estimates.json").read_text())["median"]["point_estimate"]
    rows = [line.rsplit(maxsplit=4) for line in cargo(*bench, "allocations").splitlines()[3:]]
    allocations = {name: list(map(int, counts)) for name, *counts in rows}
    return Figures(sockets=sockets, nanos=nanos, allocations=allocations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs",
        type=int,
        default=3,
        choices=range(1, 100),
        metavar="N",
        help="take the median of N runs (3)",
    )
    parser.add_argument(
        "--seconds",
        type=int,
        default=3,
        choices=range(1, 61),
        metavar="N",
        help="send for N seconds a run (3)",
    )
    parser.add_argument(
        "--data-dir",
        default=HERE.parents[1] / "target",
        metavar="DIR",
        help="put the durable log on the disk of DIR (target)",
    )
    parser.add_argument(
        "--growth", action="store_true", help="also vary members and size, and time every layer"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every run")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the comparison as SVG")
    args = parser.parse_args()
    args.data_dir = str(Path(args.data_dir).resolve())
    for program in ["corosync", "nats-server", "etcd", "h2load", "ip", "cc"]:
        if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
            sys.exit(f"{program} is missing. On Debian: apt-get install {PACKAGES}")

    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(args, scratch)
    if args.json:
        args.json.write_text(json.dumps(figures, indent=1))
    if args.chart:
        args.chart.write_text(chart.draw(report.contenders(figures)), encoding="utf-8")
    print(report.tables(figures, args.growth))


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{failure.cmd[0]} failed with status {failure.returncode}: see above")
    except KeyboardInterrupt:
        sys.exit(130)
