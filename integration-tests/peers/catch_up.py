#!/usr/bin/env python3
"""Measures the memory of a large gossip store, and how long a new node takes to catch up on it,
for the first release and for this code. See docs/performance.md. It needs Linux and the git history.
The exit status is 0 if every measurement was taken, whether or not targets were missed.
"""

import argparse
import json
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple
from urllib.request import ProxyHandler, build_opener

from builds import COMMAND, ROOT, build, first_release

PATIENCE_SECONDS = 600
# How many times smaller or faster than the release each figure is to be.
TARGETS = {"writer_mib": 3, "joiner_mib": 3, "seconds": 5}

Counts = dict[str, int]


class Figures(NamedTuple):
    writer_mib: float
    joiner_mib: float
    seconds: float
    sent_mib: float


class Node(NamedTuple):
    pid: int
    address: str
    metrics: str
    commands: IO[str]
    events: IO[str]

    def tell(self, lines: Iterable[str]) -> None:
        self.commands.writelines(lines)
        self.commands.flush()

    def values(self) -> Iterator[int]:
        for event in map(json.loads, self.events):
            if event["type"] == "value":
                yield event["value"]
            elif event["type"] != "member" or event["state"] != "alive":
                sys.exit(f"the node at {self.address} reported {event}")

    def check(self, counts: Counts) -> None:
        with ThreadPoolExecutor(1) as asker:
            asker.submit(self.tell, (f"get {key}\n" for key in counts))
            right = sum(count == value for count, value in zip(counts.values(), self.values()))
        if right != len(counts):
            sys.exit(f"the node at {self.address} has {right} of {len(counts)} values right")

    def metric(self, name: str) -> float:
        with build_opener(ProxyHandler({})).open(f"http://{self.metrics}/metrics") as response:
            found = re.search(rf"^ordercast_gossip_{name}\S* (\S+)", response.read().decode(), re.M)
        return float(found[1]) if found else 0

    def peak_mib(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def free_address(kind: socket.SocketKind) -> str:
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextmanager
def start(binary: Path, name: str, flags: list[str]) -> Iterator[Node]:
    address, metrics = free_address(socket.SOCK_DGRAM), free_address(socket.SOCK_STREAM)
    command = [str(binary), "gossip", "--name", name, "--listen", address, "--metrics", metrics, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout
        try:
            node = Node(process.pid, address, metrics, process.stdin, process.stdout)
            node.check({"started": 0})
            yield node
        finally:
            process.kill()


def measure(binary: Path, counts: Counts, args: argparse.Namespace) -> Figures:
    flags = ["--bytes-per-second", str(args.bytes_per_second)] if args.bytes_per_second else []
    with tempfile.TemporaryDirectory() as directory, start(binary, "writer", flags) as writer:
        writer.tell(f"add {key} {count}\n" for key, count in counts.items())
        writer.check(dict([next(reversed(counts.items()))]))
        flags += ["--seed", writer.address] + (["--data-dir", directory] if args.durable else [])
        began = time.monotonic()
        with start(binary, "joiner", flags) as joiner:
            # A node updates this gauge once a second, so the time is up to a second too long.
            while joiner.metric("keys") < len(counts):
                if time.monotonic() - began > PATIENCE_SECONDS:
                    sys.exit(f"{binary} did not catch up in {PATIENCE_SECONDS} s")
                time.sleep(0.05)
            seconds = time.monotonic() - began
            joiner.check(counts)
            sent_mib = writer.metric("sent_bytes_total") / 2**20
            return Figures(writer.peak_mib(), joiner.peak_mib(), seconds, sent_mib)


def workload(keys: int, is_random: bool) -> Counts:
    rng = random.Random(1)
    names = (f"{rng.getrandbits(64):016x}" if is_random else f"key-{at}" for at in range(keys))
    return {name: rng.randint(1, 100) for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--random-keys", action="store_true", help="16 random hex digits, not key-N")
    parser.add_argument("--durable", action="store_true", help="give the joiner a data directory")
    parser.add_argument("--bytes-per-second", type=int, help="each node's budget, if not the default")
    parser.add_argument("--release", type=Path, help="the release's command, if it is already built")
    parser.add_argument("--current", type=Path, help="this code's command, if it is already built")
    args = parser.parse_args()

    binaries = [args.release or build(first_release(), COMMAND), args.current or build(ROOT, COMMAND)]
    counts = workload(args.keys, args.random_keys)
    release, current = (measure(binary, counts, args) for binary in binaries)
    print(f"{'':12}{'release':>9}{'current':>9}{'ratio':>7}")
    for name, old, new in zip(Figures._fields, release, current):
        target = TARGETS.get(name)
        verdict = f"  target {target}: {'met' if old >= target * new else 'MISSED'}" if target else ""
        print(f"{name:12}{old:9.1f}{new:9.1f}{old / new:7.1f}{verdict}")


if __name__ == "__main__":
    main()
