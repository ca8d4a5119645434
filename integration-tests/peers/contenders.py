"""Starts each contender, runs the workload on it, and stops it.

This runs as root in network, mount and process namespaces of its own, which `compare.py` makes. So
fixed ports cannot clash, no packet can leave, and the kernel ends whatever is left at exit.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import PIPE

import posts
from shapes import Plan, Run, Setting, Tools

Process = subprocess.Popen[str]
MEMBERS = range(3)
# No single measurement takes this much longer than it was asked to.
PATIENCE = 90

COROSYNC_CONF = """
totem {{
    version: 2
    cluster_name: bench
    transport: {transport}
    crypto_cipher: none
    crypto_hash: none
    {mtu_key}: {mtu}
    window_size: {window}
    max_messages: {burst}
}}
system {{
    sched_rr: no
    move_to_root_cgroup: no
}}
logging {{
    to_syslog: no
    to_stderr: no
}}
nodelist {{
{nodes}
}}
"""


def sh(command: str) -> None:
    subprocess.run(command, shell=True, check=True)


@contextmanager
def processes(
    commands: Iterable[list[str]], env: dict[str, str] | None = None, stderr: int | None = None
) -> Iterator[list[Process]]:
    """Runs the commands for as long as the block lasts."""
    with ExitStack() as stack:
        running = []
        for command in commands:
            process = Process(command, stdin=PIPE, stdout=PIPE, stderr=stderr, env=env, text=True)
            running.append(stack.enter_context(process))
            stack.callback(running[-1].kill)
        yield running


def next_line(process: Process) -> str:
    return next(iter(process.stdout or []), "") or sys.exit(f"{process.args!r} ended early")


def peak_mib(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return round(int(status.split("VmHWM:")[1].split()[0]) / 1024, 1)


def drive(
    servers: list[Process], commands: list[list[str]], env: dict[str, str] | None = None
) -> Run:
    """Runs three copies of `member.c`, and reports as `ordercast bench` does."""
    with processes(commands, env) as members:
        for member in members:
            next_line(member)
        for member in members:
            print(file=member.stdin, flush=True)
        reports: list[Run] = [json.loads(next_line(member)) for member in members]
    if len({report.pop("order") for report in reports}) != 1:
        sys.exit(f"the members of {commands[0]} delivered in different orders")
    slowest = min(report["deliveries_per_second"] for report in reports)
    memory = max(map(peak_mib, servers))
    return reports[-1] | {"deliveries_per_second": slowest, "peak_memory_mib": memory}


@contextmanager
def bridged_namespaces(mtu: int) -> Iterator[None]:
    """Three hosts, 10.0.0.1 to 10.0.0.3, on one bridge."""
    with ExitStack() as stack:
        sh(f"ip link add hub mtu {mtu} up type bridge")
        stack.callback(sh, "ip link delete hub")
        for i in MEMBERS:
            sh(f"ip netns add host{i}")
            stack.callback(sh, f"ip link delete port{i}; ip netns delete host{i}")
            sh(f"ip link add port{i} mtu {mtu} up master hub type veth peer eth0 netns host{i}")
            sh(f"ip -n host{i} address add 10.0.0.{i + 1}/24 dev eth0")
            sh(f"ip -n host{i} link set eth0 mtu {mtu} up && ip -n host{i} link set lo up")
        yield


def corosync(tools: Tools, size: int, seconds: int, **settings: Setting) -> Run:
    node = "node {{\n name: m{0}\n nodeid: {0}\n ring0_addr: 10.0.0.{0}\n}}"
    nodes = "\n".join(node.format(i + 1) for i in MEMBERS)
    mtu_key = "knet_mtu" if settings["transport"] == "knet" else "netmtu"
    private = "for d in /run /var/lib/corosync /dev/shm; do mount -t tmpfs none $d || exit; done"
    with tempfile.NamedTemporaryFile("w") as conf, bridged_namespaces(65535):
        print(COROSYNC_CONF.format(nodes=nodes, mtu_key=mtu_key, **settings), file=conf, flush=True)
        start = ["sh", "-c", f"{private}; echo; exec corosync -f -c {conf.name}"]
        with processes(["ip", "netns", "exec", f"host{i}", *start] for i in MEMBERS) as daemons:
            enter = []
            for daemon in daemons:
                next_line(daemon)
                enter.append(["nsenter", f"--target={daemon.pid}", "--net", "--mount"])
            clients = [
                [*enter[i], tools["corosync"], f"{i}", f"{size}", f"{seconds}"] for i in MEMBERS
            ]
            return drive(daemons, clients)


def jetstream(tools: Tools, size: int, seconds: int, pending: int) -> Run:
    routes = ",".join(f"nats://127.0.0.1:{6220 + i}" for i in MEMBERS)
    with tempfile.TemporaryDirectory() as store:
        server = (
            "nats-server --jetstream --addr 127.0.0.1 --port {port} --name m{i} --store_dir {store}/{i}"
            " --cluster_name bench --cluster nats://127.0.0.1:{route} --routes {routes}"
        )
        places = [{"i": i, "port": 4220 + i, "route": 6220 + i} for i in MEMBERS]
        commands = [server.format(store=store, routes=routes, **at).split() for at in places]
        with processes(commands, stderr=subprocess.DEVNULL) as servers:
            clients = [[tools["nats"], f"{i}", f"{size}", f"{seconds}"] for i in MEMBERS]
            return drive(servers, clients, env={"MAX_PENDING": str(pending)})


def etcd(_: Tools, size: int, seconds: int, streams: int, data_dir: str) -> Run:
    """Puts over gRPC, from one client at each member, and then one at a time."""
    loaded = posts.measure(None, posts.grpc_put(b"x" * size, len(MEMBERS), streams), seconds, data_dir)
    lone = posts.measure(None, posts.grpc_put(b"x" * size, 1), 1, data_dir)
    return {
        "deliveries_per_second": loaded.rate,
        "latency_p50_us": lone.p50_ms * 1000,
        "latency_p99_us": lone.p99_ms * 1000,
    }


def tcp(tools: Tools, size: int, seconds: int) -> Run:
    return dict(json.loads(subprocess.check_output([tools["tcp"], f"{size}", f"{seconds}"])))


def ordercast(tools: Tools, **settings: Setting) -> Run:
    flags = [f"--{flag.replace('_', '-')}={value}" for flag, value in settings.items()]
    report = json.loads(subprocess.check_output([tools["ordercast"], "bench", "--json", *flags]))
    return {
        field: value for field, value in report.items() if field.startswith(("del", "lat", "peak"))
    }


def idle(tools: Tools, seconds: int, order: str) -> Run:
    """What three members that have nothing to send cost, each."""

    def counters() -> tuple[float, int, int]:
        threads = [t for m in members for t in Path(f"/proc/{m.pid}/task").iterdir()]
        nanos = sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)
        traffic = Path("/proc/net/dev").read_text().split("lo:")[1].split()
        return nanos / 1e7, int(traffic[1]), int(traffic[0])

    node = [tools["ordercast"], "node", "--log=error", f"--order={order}"]
    node += [f"--peer=m{i}=127.0.0.1:{7000 + i}" for i in MEMBERS]
    with processes(
        [*node, f"--name=m{i}", f"--listen=127.0.0.1:{7000 + i}"] for i in MEMBERS
    ) as members:
        # Each sends once first, so that any traffic that a message sets off for good is seen.
        for member in members:
            print("hello", file=member.stdin, flush=True)
        for member in members:
            for _ in MEMBERS:
                while "hello" not in next_line(member):
                    pass
        time.sleep(0.5)
        before = counters()
        time.sleep(seconds)
        rates = [(b - a) / seconds / len(MEMBERS) for a, b in zip(before, counters())]
    return dict(zip(["core_percent", "packets_per_second", "bytes_per_second"], rates))


CONTENDERS: list[Callable[..., Run]] = [corosync, jetstream, etcd, tcp, ordercast, idle]


def main(plan: Plan) -> None:
    """Takes the cases in turn, round after round, and prints each one's runs."""
    sh("ip link set lo up && mount -t tmpfs none /run")
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("a contender stopped making progress"))
    contenders = {contender.__name__: contender for contender in CONTENDERS}
    runs: dict[str, list[Run]] = {name: [] for name in plan["cases"]}
    for turn in range(max(case["runs"] for case in plan["cases"].values())):
        for name, case in plan["cases"].items():
            if turn < case["runs"]:
                signal.alarm(case["seconds"] + PATIENCE)
                run = contenders[case["contender"]]
                runs[name].append(run(plan["tools"], seconds=case["seconds"], **case["settings"]))
                print(f"{name}: {runs[name][-1]}", file=sys.stderr)
    print(json.dumps(runs))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
