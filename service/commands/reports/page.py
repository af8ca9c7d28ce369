"""The report as one HTML page that loads nothing."""

from collections.abc import Iterator
from html import escape
from itertools import chain, pairwise

from .contents import Chart, Report, Table, warnings_of
from .text import kind_of

_COLOURS = ("#2563eb", "#b45309", "#6b7280")
# On a phone a wide table becomes a block for each row, and each figure carries its column's name.
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 780px; margin: 2em auto; padding: 0 1em;
  overflow-wrap: break-word }
h1 { font-size: 1.3em; line-height: 1.35 } h2 { font-size: 1.05em; margin: 2em 0 .5em }
table { border-collapse: collapse; width: 100% } tr { border-bottom: 1px solid #ddd }
td, th { padding: .3em .6em .3em 0; text-align: left }
dl, .meaning { color: #555; font-size: .9em } dl div { margin: .3em 0 }
dt, dd { display: inline; margin: 0 } dt { font-weight: 600 } dt::after { content: ": " }
svg { width: calc(100% - 64px); height: 200px; margin: 8px 20px 56px 44px; overflow: visible;
  font-size: 12px }
@media (max-width: 640px) {
  svg { font-size: 10px } .wide thead { display: none } .wide :is(tr, th) { display: block }
  .wide td { display: flex; justify-content: space-between; gap: 1em; padding: 0 0 .3em }
  .wide td::before { content: attr(data-column); color: #555 }
}
"""


def report_as_page(version: int, report: Report) -> str:
    kind = kind_of(report)
    unexplained = dict(kind.meanings(report))
    parts = [f"<h1>{escape(kind.verdict(report))}</h1>"]
    if steps := "".join(f"<li>{escape(step)}</li>" for step in kind.advice(report)):
        parts.append(f"<h2>What to do next</h2><ul>{steps}</ul>")
    parts += (f"<p>{escape(text)}</p>" for text in (*warnings_of(report), kind.heading(version, report)))
    for title, table in kind.tables(report).items():
        parts += f"<h2>{escape(title)}</h2>", _table(table), _explain([title, *chain(*table)], unexplained)
    if notes := kind.notes(report):
        parts += "<h2>Notes</h2>", *(f"<p>{escape(note)}</p>" for note in notes), _explain(notes, unexplained)
    parts += map(_chart, kind.charts(report))
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>jagrank report, version {version}</title><style>{_STYLE}</style>"
    )
    return f'<!doctype html><html lang="en"><head>{head}</head><body>{"".join(parts)}</body></html>\n'


def _explain(texts: list[str], unexplained: dict[str, str]) -> str:
    """Takes the terms that these texts use out of `unexplained`, so that each is explained once."""
    used = [term for term in unexplained if any(term in text for text in texts)]
    entries = (f"<div><dt>{escape(term)}</dt><dd>{escape(unexplained.pop(term))}</dd></div>" for term in used)
    return f"<dl>{''.join(entries)}</dl>" if used else ""


def _table(table: Table) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in table)
    head, body = "".join(f"<th>{cell}</th>" for cell in header), ""
    for name, *cells in rows:
        figures = (f'<td data-column="{x}">{cell}</td>' for x, cell in zip(header[1:], cells, strict=True))
        body += f'<tr><th scope="row">{name}</th>{"".join(figures)}</tr>'
    wide = ' class="wide"' if len(header) > 3 else ""
    return f"<table{wide}><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _chart(chart: Chart) -> str:
    title, names = escape(chart.title), zip(filter(None, chart.lines), _COLOURS, strict=False)
    legend = "".join(f' <b style="color: {colour}">●&nbsp;{escape(name)}</b>' for name, colour in names)
    return (
        f'<h2>{title}</h2><p class="meaning">{escape(chart.meaning)}<br>{legend}</p>'
        f'<svg role="img" aria-label="{title}">{"".join(_shapes(chart))}</svg>'
    )


def _shapes(chart: Chart) -> Iterator[str]:
    """Places are percentages, so the drawing fits any width while its text keeps its size."""
    xs, ys = zip(*chain(*chart.lines.values()), strict=True)
    first, top = min(chart.ticks), max(ys) * 1.05 or 1
    span = max(*xs, *chart.ticks) - first or 1

    def place(x: float, y: float) -> tuple[str, str]:
        return f"{(x - first) / span:.2%}", f"{1 - y / top:.2%}"

    def label(x: str, y: str, text: str, dx: int = 0, dy: int = 0) -> str:
        style = f'text-anchor="{"end" if dx else "middle"}" fill="#444"'
        return f'<text x="{x}" y="{y}" dx="{dx}" dy="{dy}" {style}>{escape(text)}</text>'

    yield label("50%", "100%", chart.axis, dy=50)
    for x, text in chart.ticks.items():
        yield from (label(*place(x, 0), word, dy=18 + 14 * line) for line, word in enumerate(text.split()))
    for level in (top * step / 4 for step in range(5)):
        x, y = place(first, level)
        yield f'<line x2="100%" y1="{y}" y2="{y}" stroke="#e5e5e5"/>' + label(x, y, f"{level:.3g}", -6, 4)
    for points, colour in zip(chart.lines.values(), _COLOURS, strict=False):
        placed = [place(*point) for point in points]
        for (x1, y1), (x2, y2) in pairwise(placed):
            yield f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}" stroke-width="2"/>'
        yield from (f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>' for x, y in placed)
