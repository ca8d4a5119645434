"""Builds this code, and the first release from the git history."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASE = "c5e3deaca0db7134b3a2e67ff05bb9e120dd1ea5"
COMMAND = ["--package=ordercast", "--bin=ordercast"]


def build(source: Path, target: list[str]) -> Path:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    messages = subprocess.check_output([*command, *target], cwd=source)
    built = (json.loads(message).get("executable") for message in messages.splitlines())
    return Path(next(filter(None, built)))


def first_release() -> Path:
    """Unpacks its source."""
    source = ROOT / "target" / "first-release"
    source.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    return source
