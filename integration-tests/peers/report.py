"""The targets, and the figures as Markdown tables."""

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
    "tcp": "raw TCP, no order",
}
# As (members, size).
GROWTH = [(3, 16), (3, 100), (3, 1024), (3, 16384), (3, 1 << 20), (5, 100), (9, 100), (16, 100)]
# Ten times the backlog may cost this much more a message, and still count as flat.
FLAT = 1.5


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def rate(value):
    return (
        f"{value / 1e6:.2f}M"
        if value >= 1e6
        else f"{value / 1e3:.0f}k"
        if value >= 1e4
        else f"{value:,.0f}"
    )


def best(figures, contender, size, field):
    """The contender's median under whichever of its settings does best in this field."""
    cases = [
        case
        for name, case in figures["sockets"].items()
        if name.split("/")[:2] == [contender, str(size)]
    ]
    return (max if field == RATE else min)(
        (case[field] for case in cases if field in case), default=None
    )


def contenders(figures):
    """By title: deliveries a second at 100 B and at 1 KiB, and p50, p99 and MiB at 100 B."""
    columns = [(100, RATE), (1024, RATE), (100, P50), (100, P99), (100, MEMORY)]
    return {
        title: [best(figures, name, *column) for column in columns]
        for name, title in CONTENDERS.items()
    }


def socket_targets(figures):
    """Yields what is measured, its target, the figures, and whether it is met."""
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
    trip = best(figures, "tcp", 100, P50)
    for name, field, times in [("p50", P50, 4), ("p99", P99, 10)]:
        ours = best(figures, "sequencer", 100, field)
        found = f"{ours / trip:.1f}× ({ours:.0f} to {trip:.1f} µs)"
        yield (
            f"sequencer latency, {name}",
            f"within {times}× a TCP round trip",
            found,
            ours <= times * trip,
        )
    loaded = [
        figures["sockets"][f"{name}/100"]
        for name in ["sequencer", "keyed", "vote", "consensus", "durable"]
    ]
    most = max(run[MEMORY] for case in loaded for run in case["runs"])
    yield "memory at full load, any order", "under 32 MiB a member", f"{most} MiB", most < 32
    idle = [case for name, case in figures["sockets"].items() if name.startswith("idle/")]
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


def layer_targets(figures):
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
        worst = max(growth, key=growth.get)
        found = f"at worst {growth[worst]:.2f}× ({worst})"
        yield (
            f"ten times the messages, {case}",
            f"flat cost (within {FLAT}×)",
            found,
            growth[worst] <= FLAT,
        )


def growth_table(figures):
    orders = ["sequencer", "vote", "consensus"]

    def row(members, size):
        cases = [figures["sockets"][f"growth/{order}/{members}/{size}"] for order in orders]
        return [f"{members}", f"{size:,}", *(f"{rate(c[RATE])}, {c[P50]:,.0f} µs" for c in cases)]

    return table(["members", "bytes", *orders], [row(*shape) for shape in GROWTH])


def layer_table(figures):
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


def tables(figures, growth):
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
