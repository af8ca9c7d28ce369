"""The report as one HTML page that loads nothing."""

from collections.abc import Mapping, Sequence
from html import escape

from .contents import Report
from .text import kind_of

_COLOURS = ("#2563eb", "#d97706", "#6b7280")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 780px; margin: 2em auto; padding: 0 1em }
h2 { font-size: 1.05em; margin-top: 2em } table { border-collapse: collapse; width: 100% }
td, th { padding: .3em .6em; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
svg { width: 100%; font-size: 12px }
"""


def report_as_page(version: int, report: Report) -> str:
    kind = kind_of(report)
    parts = [f"<h1>jagrank report</h1><p>{escape(kind.heading(version, report))}</p>"]
    for title, (header, *rows) in kind.tables(report).items():
        body = "".join(_row("td", row) for row in rows)
        parts.append(f"<h2>{escape(title)}</h2><table>{_row('th', header)}{body}</table>")
    parts += [f"<p>{escape(note)}</p>" for note in kind.notes(report)]
    parts += (_chart(*chart) for chart in kind.charts(report))
    head = f'<meta charset="utf-8"><title>jagrank report, version {version}</title><style>{_STYLE}</style>'
    return f'<!doctype html><html lang="en"><head>{head}</head><body>{"".join(parts)}</body></html>\n'


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _chart(
    title: str, axis: str, lines: Mapping[str, Sequence[tuple[float, float]]], ticks: Mapping[float, str]
) -> str:
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    first, top = min(ticks), max(ys) * 1.05 or 1

    def place(x: float, y: float) -> tuple[float, float]:
        return round(70 + 590 * (x - first) / (max(*xs, *ticks) - first or 1), 1), round(
            220 - 190 * y / top, 1
        )

    def label(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#444") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'

    shapes = [label(place(x, 0)[0], 238, text) for x, text in ticks.items()] + [label(365, 258, axis)]
    for level in (top * step / 4 for step in range(5)):
        y = place(first, level)[1]
        shapes += [f'<path d="M60 {y}H690" stroke="#e5e5e5"/>', label(54, y + 4, f"{level:.3g}", "end")]
    for index, ((name, points), colour) in enumerate(zip(lines.items(), _COLOURS, strict=False)):
        placed = [place(*point) for point in points]
        path = " ".join(f"{x},{y}" for x, y in placed)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes += [f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>' for x, y in placed]
        shapes.append(label(70 + 120 * index, 14, name, "start", colour))
    title = escape(title)
    return (
        f'<h2>{title}</h2><svg viewBox="0 0 700 264" role="img" aria-label="{title}">{"".join(shapes)}</svg>'
    )
