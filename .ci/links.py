#!/usr/bin/env python3
"""Fails if a link in a Markdown file leads to no file of the project, or to no heading in it."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def faults(page: Path) -> list[str]:
    found = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or anchor and anchor not in anchors(target):
            found.append(f"{page.relative_to(ROOT)}: {link} leads nowhere")
    return found


def main() -> None:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.md"]
    pages = [ROOT / name for name in subprocess.check_output(command, cwd=ROOT, text=True).splitlines()]
    sys.exit("\n".join(fault for page in pages if page.exists() for fault in faults(page)) or 0)


if __name__ == "__main__":
    main()
