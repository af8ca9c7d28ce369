"""The report as plain text."""

from types import ModuleType

from . import impressions, next_item, retrained
from .contents import Report, Table


def kind_of(report: Report) -> ModuleType:
    return retrained if "retrained" in report else impressions if "labels" in report else next_item


def report_as_text(version: int, report: Report) -> str:
    kind = kind_of(report)
    blocks = [
        kind.heading(version, report),
        *(table_as_text(*table) for table in kind.tables(report).items()),
    ]
    return "\n\n".join(filter(None, [*blocks, "\n".join(kind.notes(report))]))


def table_as_text(title: str, rows: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])
