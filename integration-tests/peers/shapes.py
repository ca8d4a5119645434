"""What the scripts pass to each other, partly as JSON."""

from typing import TypedDict

# The path of each program.
Tools = dict[str, str]
# One measurement, by field.
Run = dict[str, float]
Setting = int | str
# Deliveries a second at 100 B and at 1 KiB, and p50, p99 and MiB at 100 B.
Summary = tuple[float, float, float, float, float]


class Case(TypedDict):
    contender: str
    runs: int
    seconds: int
    settings: dict[str, Setting]


class Plan(TypedDict):
    tools: Tools
    cases: dict[str, Case]


class Figures(TypedDict):
    # Every run of each case.
    sockets: dict[str, list[Run]]
    # Nanoseconds a delivery, by benchmark.
    nanos: dict[str, float]
    allocations: dict[str, list[int]]
