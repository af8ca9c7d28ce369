"""The report as plain text."""

from types import ModuleType

from . import impressions, next_item
from .contents import Report


def kind_of(report: Report) -> ModuleType:
    return impressions if "labels" in report else next_item


def report_as_text(version: int, report: Report) -> str:
    kind = kind_of(report)
    blocks = [kind.heading(version, report)]
    for title, rows in kind.tables(report).items():
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        blocks.append("\n".join([title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]))
    return "\n\n".join(filter(None, [*blocks, "\n".join(kind.notes(report))]))
