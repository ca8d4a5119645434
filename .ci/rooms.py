"""Checks that imports inside the node run only downwards, and that no folder has a cycle of them."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

ROOT: Path = Path(__file__).resolve().parent.parent
# What each room may import. The loose files beside them may be imported by all, and import no room.
ROOMS: dict[str, set[str]] = {
    "group": {"error", "endpoint", "datadir"},
    "gossip": {"error", "endpoint", "datadir"},
    "error": {"endpoint", "datadir"},
    "endpoint": {"datadir"},
    "datadir": set(),
}
# The endpoint knows nothing of orders.
ORDERS: re.Pattern[str] = re.compile(r"\bordercast_(total|view|consensus|causal)\b")
USE: re.Pattern[str] = re.compile(r"\buse ([\w:{},*\s]+);")
INLINE: re.Pattern[str] = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def code(file: Path) -> str:
    """The file without its comments and its unit tests."""
    return re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])


def expand(tree: str) -> Iterator[Module]:
    """Each path of a `use` tree."""
    prefixes: list[list[str]] = [[]]
    path: list[str] = []
    for token in re.findall(r"\w+|[{},*]", re.sub(r"\bas \w+", "", tree)) + [","]:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in ",}":
            if path:
                yield tuple(prefixes[-1] + path)
            if token == "}":
                prefixes.pop()
        path = [] if token in "{}," else path + [token]


def module_of(file: Path, source: Path) -> Module:
    parts = file.relative_to(source).with_suffix("").parts
    return parts[:-1] if parts[-1] in ("mod", "lib") else parts


def absolute(module: Module, path: Module, modules: set[Module]) -> Module | None:
    """`None` for a path into another crate."""
    if path[0] == "crate":
        return path[1:]
    if path[0] not in ("self", "super") and module + path[:1] not in modules:
        return None
    while path[:1] == ("super",):
        module, path = module[:-1], path[1:]
    return module + tuple(part for part in path if part != "self")


def imports(source: Path) -> dict[Module, set[Module]]:
    """For each module, the modules that define what it names. Re-exports are followed."""
    files = [it for it in source.rglob("*.rs") if not {"bin", "tests"} & set(module_of(it, source))]
    texts = {module_of(file, source): code(file) for file in files}
    named: dict[Module, list[Module]] = {}
    for module, text in texts.items():
        paths = [path for tree in USE.findall(text) for path in expand(tree)]
        paths += [tuple(it.split("::")) for it in INLINE.findall(USE.sub("", text))]
        named[module] = [it for path in paths if (it := absolute(module, path, set(texts)))]

    def home(path: Module) -> Module:
        module = next(path[:end] for end in range(len(path), -1, -1) if path[:end] in texts)
        item = path[len(module) : len(module) + 1]
        origin = next((it for it in named[module] if it[-1:] == item and it != module + item), None)
        return home(origin) if origin else module

    return {module: {home(path) for path in paths} for module, paths in named.items()}


def upward(graph: dict[Module, set[Module]]) -> Iterator[str]:
    for module, homes in graph.items():
        for home in homes if module else []:
            if home[:1] != module[:1] and home and home[0] in ROOMS.keys() - ROOMS.get(module[0], set()):
                yield f"{'::'.join(module)} imports {'::'.join(home)}"


def cycles(graph: dict[Module, set[Module]]) -> Iterator[str]:
    """Among the files and folders of one folder. A module and those inside it are one type's parts."""
    siblings: dict[Module, set[Module]] = {}
    for module, homes in graph.items():
        for home in homes:
            depth = next((at for at, (one, other) in enumerate(zip(module, home)) if one != other), None)
            if depth is not None:
                siblings.setdefault(module[: depth + 1], set()).add(home[: depth + 1])
    try:
        TopologicalSorter(siblings).prepare()
    except CycleError as error:
        yield "a cycle of imports: " + " <- ".join("::".join(it) for it in error.args[1])


def faults(source: Path) -> list[str]:
    graph = imports(source)
    knowing = [file for file in (source / "endpoint").rglob("*.rs") if ORDERS.search(code(file))]
    return [*upward(graph), *cycles(graph), *(f"{file.name} names an order" for file in knowing)]


if __name__ == "__main__":
    sys.exit("\n".join(faults(ROOT / "node" / "src")) or None)
