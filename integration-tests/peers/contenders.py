"""Starts each contender, runs the workload on it, and stops it.

This runs as root in network, mount and process namespaces of its own, which `compare.py` makes. So
fixed ports cannot clash, no packet can leave, and the kernel ends whatever is left at exit.
"""

import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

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


def sh(command):
    subprocess.run(command, shell=True, check=True)


@contextmanager
def processes(commands, **options):
    """Runs the commands for as long as the block lasts."""
    with ExitStack() as stack:
        running = []
        for command in commands:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            running.append(stack.enter_context(subprocess.Popen(command, **pipes, **options)))
            stack.callback(running[-1].kill)
        yield running


def next_line(process):
    return process.stdout.readline() or sys.exit(f"{process.args} ended early")


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return round(int(status.split("VmHWM:")[1].split()[0]) / 1024, 1)


def drive(servers, commands, **options):
    """Runs three copies of `member.c`, and reports as `ordercast bench` does."""
    with processes(commands, **options) as members:
        for member in members:
            next_line(member)
        for member in members:
            print(file=member.stdin, flush=True)
        reports = [json.loads(next_line(member)) for member in members]
    if len({report.pop("order") for report in reports}) != 1:
        sys.exit(f"the members of {commands[0]} delivered in different orders")
    slowest = min(report["deliveries_per_second"] for report in reports)
    memory = max(map(peak_mib, servers))
    return reports[-1] | {"deliveries_per_second": slowest, "peak_memory_mib": memory}


@contextmanager
def bridged_namespaces(mtu):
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


def corosync(tools, size, seconds, **settings):
    node = "node {{\n name: m{0}\n nodeid: {0}\n ring0_addr: 10.0.0.{0}\n}}"
    nodes = "\n".join(node.format(i + 1) for i in MEMBERS)
    mtu_key = "knet_mtu" if settings["transport"] == "knet" else "netmtu"
    private = "for d in /run /var/lib/corosync /dev/shm; do mount -t tmpfs none $d || exit; done"
    with tempfile.NamedTemporaryFile("w") as conf, bridged_namespaces(65535):
        print(COROSYNC_CONF.format(nodes=nodes, mtu_key=mtu_key, **settings), file=conf, flush=True)
        daemon = ["sh", "-c", f"{private}; echo; exec corosync -f -c {conf.name}"]
        with processes(["ip", "netns", "exec", f"host{i}", *daemon] for i in MEMBERS) as daemons:
            enter = []
            for daemon in daemons:
                next_line(daemon)
                enter.append(["nsenter", f"--target={daemon.pid}", "--net", "--mount"])
            clients = [
                [*enter[i], tools["corosync"], f"{i}", f"{size}", f"{seconds}"] for i in MEMBERS
            ]
            return drive(daemons, clients)


def jetstream(tools, size, seconds, pending):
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


def tcp(tools, size, seconds):
    return json.loads(subprocess.check_output([tools["tcp"], f"{size}", f"{seconds}"]))


def ordercast(tools, size, seconds, **flags):
    flags = {"size": size, "seconds": seconds} | flags
    flags = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
    report = json.loads(subprocess.check_output([tools["ordercast"], "bench", "--json", *flags]))
    return {
        field: value for field, value in report.items() if field.startswith(("del", "lat", "peak"))
    }


def idle(tools, seconds, order):
    """What three members that have nothing to send cost, each."""

    def counters():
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


def main(plan):
    """Takes the cases in turn, round after round, and prints each one's medians and runs."""
    sh("ip link set lo up && mount -t tmpfs none /run")
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("a contender stopped making progress"))
    runs = {name: [] for name in plan["cases"]}
    for turn in range(max(case["runs"] for case in plan["cases"].values())):
        for name, case in plan["cases"].items():
            if turn < case["runs"]:
                signal.alarm(int(case["with"]["seconds"]) + PATIENCE)
                runs[name].append(globals()[case["run"]](plan["tools"], **case["with"]))
                print(f"{name}: {runs[name][-1]}", file=sys.stderr)
    medians = lambda runs: {
        field: statistics.median(run[field] for run in runs) for field in runs[0]
    }
    print(json.dumps({name: medians(each) | {"runs": each} for name, each in runs.items()}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
