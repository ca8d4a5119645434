"""The targets, and the figures as Markdown tables."""

from collections.abc import Iterator
from statistics import median

from shapes import Figures, Summary

# What is measured, its target, the figures, and whether it is met.
Target = tuple[str, str, str, bool]

RATE, P50, P99, MEMORY = (
    "deliveries_per_second",
    "latency_p50_us",
    "latency_p99_us",
    "peak_memory_mib",
)
CONTENDERS = {
    "sequencer": "ordercast sequencer",
    "keyed": "ordercast sequencer, encrypted",
    "vote": "ordercast vote",
    "consensus": "ordercast consensus, in memory",
    "durable": "ordercast consensus, synced to disk",
    "corosync": "Corosync CPG",
    "jetstream": "NATS JetStream, in memory",
    "etcd": "etcd, synced to disk",
    "tcp": "raw TCP, no order",
}
# As (members, size).
GROWTH = [(3, 16), (3, 100), (3, 1024), (3, 16384), (3, 1 << 20), (5, 100), (9, 100), (16, 100)]
# Ten times the backlog may cost this much more a message, and still count as flat.
FLAT = 1.5


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def rate(value: float) -> str:
    return (
        f"{value / 1e6:.2f}M"
        if value >= 1e6
        else f"{value / 1e3:.0f}k"
        if value >= 1e4
        else f"{value:,.0f}"
    )


def best(figures: Figures, contender: str, size: int, field: str) -> float:
    """The contender's median under whichever of its settings does best in this field, or 0."""
    medians = [
        median(run[field] for run in runs)
        for name, runs in figures["sockets"].items()
        if name.split("/")[:2] == [contender, str(size)] and field in runs[0]
    ]
    return max(medians) if field == RATE else min(medians, default=0)


def contenders(figures: Figures) -> dict[str, Summary]:
    def summary(name: str) -> Summary:
        small, p50, p99, mib = (
            best(figures, name, 100, field) for field in [RATE, P50, P99, MEMORY]
        )
        return small, best(figures, name, 1024, RATE), p50, p99, mib

    return {title: summary(name) for name, title in CONTENDERS.items()}


def socket_targets(figures: Figures) -> Iterator[Target]:
    for ours, size, peer, times in [
        ("sequencer", 100, "corosync", 16),
        ("sequencer", 1024, "corosync", 27),
        ("vote", 100, "corosync", 10),
        ("consensus", 100, "jetstream", 25),
        ("durable", 100, "jetstream", 5),
    ]:
        a, b = best(figures, ours, size, RATE), best(figures, peer, size, RATE)
        what, target = f"{CONTENDERS[ours]}, {size:,} B", f"{times}× {CONTENDERS[peer]}"
        yield what, target, f"{a / b:.1f}× ({rate(a)} to {rate(b)})", a >= times * b
    share = best(figures, "keyed", 100, RATE) / best(figures, "sequencer", 100, RATE)
    yield f"{CONTENDERS['keyed']}, 100 B", "80% of plain", f"{share:.0%}", share >= 0.8
    trip = best(figures, "tcp", 100, P50)
    for name, field, times in [("p50", P50, 4), ("p99", P99, 10)]:
        micros = best(figures, "sequencer", 100, field)
        found = f"{micros / trip:.1f}× ({micros:.0f} to {trip:.1f} µs)"
        yield (
            f"sequencer latency, {name}",
            f"within {times}× a TCP round trip",
            found,
            micros <= times * trip,
        )
    loaded = [
        figures["sockets"][f"{name}/100"]
        for name in ["sequencer", "keyed", "vote", "consensus", "durable"]
    ]
    most = max(run[MEMORY] for runs in loaded for run in runs)
    yield "memory at full load, any order", "under 32 MiB a member", f"{most} MiB", most < 32
    idle = [runs[0] for name, runs in figures["sockets"].items() if name.startswith("idle/")]
    core, packets = (
        max(case[field] for case in idle) for field in ["core_percent", "packets_per_second"]
    )
    # The fastest heartbeat is 10 a second, to two peers, with an answer, and TCP acknowledges each.
    found = f"{core:.2f}%, {packets:.0f} packets a second"
    yield (
        "idle member, any order",
        "heartbeats only, under 0.5% of a core",
        found,
        core < 0.5 and packets <= 80,
    )


def layer_targets(figures: Figures) -> Iterator[Target]:
    nanos = figures["nanos"]
    for links in ["in order", "skewed"]:
        ours, tcb = (nanos[f"beside tcb/{name}/{links}"] for name in ["causal", "tcb"])
        found = f"{tcb / ours:.1f}× ({ours:.0f} to {tcb:.0f} ns)"
        yield f"`Causal` at 16 members, {links}", "5× `tcb`", found, tcb >= 5 * ours
    allocating = [name for name, counts in figures["allocations"].items() if any(counts)]
    found = f"some in: {', '.join(allocating)}" if allocating else "none"
    yield "allocations on the in-order path", "none in any layer", found, not allocating
    for case in ["backlog", "held back"]:
        growth = {
            s: nanos[f"{s}/{case}/1600"] / nanos[f"{s}/{case}/160"] for s in figures["allocations"]
        }
        worst = max(growth, key=lambda stack: growth[stack])
        found = f"at worst {growth[worst]:.2f}× ({worst})"
        yield (
            f"ten times the messages, {case}",
            f"flat cost (within {FLAT}×)",
            found,
            growth[worst] <= FLAT,
        )


def growth_table(figures: Figures) -> str:
    orders = ["sequencer", "vote", "consensus"]

    def row(members: int, size: int) -> list[str]:
        cases = [figures["sockets"][f"growth/{order}/{members}/{size}"][0] for order in orders]
        return [f"{members}", f"{size:,}", *(f"{rate(c[RATE])}, {c[P50]:,.0f} µs" for c in cases)]

    return table(["members", "bytes", *orders], [row(*shape) for shape in GROWTH])


def layer_table(figures: Figures) -> str:
    cases = [f"{links}/{size}" for links in ["in order", "reordered"] for size in [3, 16, 64]]
    cases += [f"{case}/{length}" for case in ["backlog", "held back"] for length in [160, 1600]]
    rows = [
        [
            stack,
            *(f"{figures['nanos'][f'{stack}/{case}']:.0f}" for case in cases),
            f"{counts[0]:,} / {counts[1]:,}",
        ]
        for stack, counts in figures["allocations"].items()
    ]
    return table(
        ["ns a delivery", *(case.replace("/", ", ") for case in cases), "allocations"], rows
    )


def tables(figures: Figures, growth: bool) -> str:
    rows = [
        [title, rate(small), rate(large), f"{p50:,.0f} / {p99:,.0f}", f"{mib:.0f}" if mib else ""]
        for title, (small, large, p50, p99, mib) in contenders(figures).items()
    ]
    targets = [*socket_targets(figures), *layer_targets(figures)]
    parts = [
        table(["", "100 B", "1 KiB", "p50 / p99 µs", "MiB a member"], rows),
        table(
            ["what", "target", "measured", ""],
            [[*row, "met" if met else "**missed**"] for *row, met in targets],
        ),
    ]
    return "\n\n".join(parts + ([growth_table(figures), layer_table(figures)] if growth else []))
