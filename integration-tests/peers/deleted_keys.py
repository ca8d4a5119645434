#!/usr/bin/env python3
"""Measures the resident memory of gossiping processes while their keys are added, deleted and
forgotten. See docs/performance.md. It needs Linux.
"""

import argparse
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from builds import COMMAND, ROOT, build
from catch_up import PATIENCE_SECONDS, Node, start


def resident_mib(node: Node) -> float:
    return int(Path(f"/proc/{node.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def report(stage: str, nodes: list[Node], **wanted: int) -> None:
    """Waits until each node's metrics have the `wanted` values."""
    began = time.monotonic()
    while any(node.metric(name) != value for node in nodes for name, value in wanted.items()):
        if time.monotonic() - began > PATIENCE_SECONDS:
            sys.exit(f"the stage `{stage}` was not reached in {PATIENCE_SECONDS} s")
        time.sleep(0.2)
    print(f"{stage:12}" + "".join(f"{resident_mib(node):9.1f}" for node in nodes), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--peers", type=int, default=0, help="processes beside the writer")
    parser.add_argument("--rounds", type=int, default=2, help="each has keys of its own")
    parser.add_argument("--tombstone-seconds", default="30")
    parser.add_argument("--current", type=Path, help="this code's command, if it is already built")
    args = parser.parse_args()

    binary, flags = args.current or build(ROOT, COMMAND), ["--tombstone-seconds", args.tombstone_seconds]
    with ExitStack() as stack:
        writer = stack.enter_context(start(binary, "writer", flags))
        seeded = [*flags, "--seed", writer.address]
        nodes = [writer, *(stack.enter_context(start(binary, f"peer-{it}", seeded)) for it in range(args.peers))]
        print("resident MiB of the writer, and of each peer")
        report("empty", nodes, keys=0)
        for number in range(args.rounds):
            writer.tell(f"add key-{number}-{key} 1\n" for key in range(args.keys))
            report("added", nodes, keys=args.keys)
            writer.tell(f"delete key-{number}-{key}\n" for key in range(args.keys))
            report("deleted", nodes, keys=0)
            report("forgotten", nodes, tombstones=0)


if __name__ == "__main__":
    main()
