"""The comparison as bars on linear scales, one panel a column."""

from collections.abc import Callable
from html import escape

from report import rate
from shapes import Summary

LABELS, PANEL, BAR, ROW, TOP = 270, 230, 160, 28, 84
OURS, THEIRS = "#1f6fb2", "#9aa3ab"
PANELS: list[tuple[str, str, Callable[[float], str]]] = [
    ("100 B", "deliveries a second at each member", rate),
    ("1 KiB", "deliveries a second at each member", rate),
    ("Latency", "median, one message in flight", lambda micros: f"{micros:,.0f} µs"),
]


def text(x: float, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'


def draw(contenders: dict[str, Summary]) -> str:
    """Raw TCP orders nothing, and is left out."""
    rows = {title: row for title, row in contenders.items() if not title.startswith("raw")}
    width, height = LABELS + PANEL * len(PANELS) + 10, TOP + ROW * len(rows) + 10
    title = "Total order among three processes, all sending"
    parts = [f'<rect width="{width}" height="{height}" fill="#fff"/>']
    parts.append(text(12, 24, title, 'font-size="15" font-weight="bold"'))
    parts += [
        text(LABELS - 10, TOP + ROW * i + 15, name, 'text-anchor="end"')
        for i, name in enumerate(rows)
    ]
    for column, (heading, unit, show) in enumerate(PANELS):
        x, longest = LABELS + PANEL * column, max(row[column] for row in rows.values())
        parts.append(text(x, TOP - 28, heading, 'font-weight="bold"'))
        parts.append(text(x, TOP - 12, unit, 'font-size="11" fill="#555"'))
        for i, (name, row) in enumerate(rows.items()):
            y, length = TOP + ROW * i, max(1, BAR * row[column] / longest)
            colour = OURS if name.startswith("ordercast") else THEIRS
            parts.append(
                f'<rect x="{x}" y="{y}" width="{length:.1f}" height="20" fill="{colour}"/>'
            )
            parts.append(text(x + length + 5, y + 15, show(row[column])))
    frame = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    style = 'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1b1f23"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {frame} {style}><title>{title}</title>'
    )
    return "\n".join([head, *parts, "</svg>\n"])
