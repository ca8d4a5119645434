#!/usr/bin/env python3
"""Compares POSTs to a durable group with puts to etcd: three members each, on one disk, with 64 clients.

It needs `etcd`, and `h2load` from nghttp2, which makes the load for both.
"""

import argparse
import base64
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from builds import COMMAND, ROOT, build

CLIENTS = 64
VALUE = b"x" * 100
NAMES = "abc"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Load:
    path: str
    body: bytes
    flags: tuple[str, ...]
    clients: int = CLIENTS
    # How many requests each client has under way.
    streams: int = 1


@dataclass(frozen=True)
class Result:
    rate: float
    p50_ms: float
    p99_ms: float


def grpc_put(value: bytes, clients: int = CLIENTS, streams: int = 1) -> Load:
    """A `PutRequest` in protobuf, behind gRPC's flag and length. The value is under 16 KiB."""
    message = b"\x0a\x01k\x12" + bytes([len(value) & 0x7F | 0x80, len(value) >> 7]) + value
    body, flags = b"\0" + len(message).to_bytes(4, "big") + message, ("-Hcontent-type: application/grpc", "-Hte: trailers")
    return Load("/etcdserverpb.KV/Put", body, flags, clients, streams)


JSON_PUT = json.dumps({"key": "aw==", "value": base64.b64encode(VALUE).decode()}).encode()
LOADS = {
    "ordercast, HTTP": Load("/messages", VALUE, ("--h1",)),
    "etcd, HTTP": Load("/v3/kv/put", JSON_PUT, ("--h1",)),
    "etcd, gRPC": grpc_put(VALUE),
}


def free_addresses() -> list[str]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2 * len(NAMES))]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


def ordercast(command: Path, name: str, peers: dict[str, str], client: str) -> list[str]:
    founders = [f"--peer={peer}={address}" for peer, address in peers.items()]
    own = [f"--name={name}", f"--listen={peers[name]}", f"--http={client}", f"--data-dir={name}"]
    return [str(command), "node", "--order=consensus", "--quiet", *own, *founders]


def etcd(name: str, peers: dict[str, str], client: str) -> list[str]:
    founders = ",".join(f"{peer}=http://{address}" for peer, address in peers.items())
    own = [f"--{flag}-peer-urls=http://{peers[name]}" for flag in ("listen", "initial-advertise")]
    own += [f"--{flag}-client-urls=http://{client}" for flag in ("listen", "advertise")]
    return ["etcd", f"--name={name}", f"--data-dir={name}", f"--initial-cluster={founders}", *own]


def await_health(url: str) -> None:
    for _ in range(300):
        try:
            with DIRECT.open(url, timeout=5):
                return
        except OSError:
            time.sleep(0.1)
    raise TimeoutError(f"{url} has not become healthy")


@contextmanager
def cluster(command: Path | None, scratch: Path) -> Iterator[list[str]]:
    """Runs ordercast, or etcd if there is no `command`, and gives the addresses for clients."""
    addresses = free_addresses()
    peers, clients = dict(zip(NAMES, addresses)), addresses[len(NAMES) :]
    with ExitStack() as stack:
        for name, client in zip(NAMES, clients):
            words = ordercast(command, name, peers, client) if command else etcd(name, peers, client)
            member = subprocess.Popen(words, cwd=scratch, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            stack.enter_context(member)
            stack.callback(member.kill)
        for client in clients:
            await_health(f"http://{client}/{'ready' if command else 'health'}")
        yield clients


def writes(command: Path | None, client: str) -> int:
    """How many writes the cluster has taken. gRPC reports a failure under the status 200."""
    if command:
        return int(json.load(DIRECT.open(f"http://{client}/status"))["delivered"])
    return int(json.load(DIRECT.open(f"http://{client}/v3/kv/range", b'{"key":"aw=="}'))["header"]["revision"])


def measure(command: Path | None, load: Load, seconds: int, disk: str | None = None) -> Result:
    with tempfile.TemporaryDirectory(dir=disk) as directory, cluster(command, Path(directory)) as clients:
        body = Path(directory, "body")
        body.write_bytes(load.body)
        logs = [Path(directory, f"{name}.tsv") for name in NAMES[: load.clients]]
        runs = []
        for index, (client, log) in enumerate(zip(clients, logs)):
            share = len(range(index, load.clients, len(clients)))
            flags = [f"-c{share}", f"-m{load.streams}", f"-D{seconds}", f"-d{body}", f"--log-file={log}", *load.flags]
            runs.append(subprocess.Popen(["h2load", *flags, f"http://{client}{load.path}"], stdout=subprocess.DEVNULL))
        if any([run.wait() for run in runs]):
            raise RuntimeError("h2load has failed")
        rows = [line.split("\t") for log in logs for line in log.read_text().splitlines()]
        micros = sorted(int(row[2]) for row in rows if row[1] == "200")
        pending = load.clients * load.streams
        if len(micros) < len(rows) - pending or writes(command, clients[0]) < len(micros) - pending:
            raise RuntimeError("some requests have failed")
        return Result(len(micros) / seconds, *(micros[len(micros) * share // 100] / 1000 for share in (50, 99)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="take the median of so many (3)")
    parser.add_argument("--seconds", type=int, default=5, help="the length of each (5)")
    parser.add_argument("--built", type=Path, metavar="FILE", help="the command, if it is built")
    args = parser.parse_args()
    command = args.built.resolve() if args.built else build(ROOT, COMMAND)
    results: dict[str, list[Result]] = {name: [] for name in LOADS}
    for _ in range(max(1, args.runs)):
        for name, load in LOADS.items():
            results[name].append(measure(command if name.startswith("ordercast") else None, load, args.seconds))
    print(f"{'':18}{'a second':>10}{'p50 ms':>8}{'p99 ms':>8}")
    for name, runs in results.items():
        rate, p50, p99 = (median(getattr(run, field) for run in runs) for field in ("rate", "p50_ms", "p99_ms"))
        print(f"{name:18}{rate:10.0f}{p50:8.1f}{p99:8.1f}")


if __name__ == "__main__":
    main()
