"""Checks that each crate stands alone: its edges, its weight, and its features off and on."""

import json
import subprocess
import sys

# What each crate may depend on within the workspace. The node may depend on all.
EDGES: dict[str, set[str]] = {
    "clock": set(),
    "crdt": {"clock"},
    "protocol": set(),
    "causal": {"clock", "protocol"},
    "consensus": {"protocol"},
    "total": {"clock", "protocol", "causal", "consensus"},
    "gossip": {"clock", "protocol", "crdt"},
    "view": {"protocol", "causal", "total", "consensus"},
    "replica": {"protocol"},
    "sim": {"protocol", "replica"},
}
NODE_ONLY: set[str] = {"tokio", "clap", "redb"}
COMMAND_ONLY: set[str] = {"clap", "hyper", "http-body-util"}
MOST_CRATES: dict[str, int] = {"clock": 12, "crdt": 12}
PREFIX: str = "ordercast-"


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def built_for(package: str) -> set[str]:
    """The crates, with versions, that a project builds if it depends on `package` alone."""
    tree = cargo("tree", "-p", package, "--all-features", "--edges", "no-dev", "--prefix", "none")
    return {" ".join(line.split()[:2]) for line in tree.splitlines()}


def faults(crate: str, dependencies: list[dict[str, str | None]]) -> list[str]:
    names = {str(it["name"]) for it in dependencies if it["kind"] != "dev"}
    edges = {name.removeprefix(PREFIX) for name in names if name.startswith("ordercast")}
    built = built_for(PREFIX + crate)
    print(f"{crate}: {len(built)} crates")
    found = [f"{crate} depends on {edge}" for edge in sorted(edges - EDGES[crate])]
    found += [f"{crate} brings in {it}" for it in sorted(built) if it.split()[0] in NODE_ONLY]
    if len(built) > MOST_CRATES.get(crate, len(built)):
        found.append(f"{crate} builds {len(built)} crates, over its limit of {MOST_CRATES[crate]}")
    return found


def main() -> None:
    found: list[str] = []
    for package in json.loads(cargo("metadata", "--no-deps", "--format-version", "1"))["packages"]:
        if package["publish"] == []:
            continue
        name: str = package["name"]
        for features in ["--no-default-features", "--all-features"]:
            cargo("check", "--quiet", "-p", name, features)
        if name != "ordercast":
            found += faults(name.removeprefix(PREFIX), package["dependencies"])
    library = cargo("tree", "-p", "ordercast", "--no-default-features", "--edges", "no-dev", "--prefix", "none")
    found += [f"the library brings in {it}" for it in COMMAND_ONLY & set(library.split())]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
