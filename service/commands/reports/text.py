"""The report as plain text."""

from types import ModuleType

from . import impressions, next_item, retrained
from .contents import Report, Table, warnings_of


def kind_of(report: Report) -> ModuleType:
    return retrained if "retrained" in report else impressions if "labels" in report else next_item


def report_as_text(version: int, report: Report) -> str:
    kind = kind_of(report)
    blocks = [
        kind.verdict(report),
        "\n- ".join(["What to do next", *steps]) if (steps := kind.advice(report)) else "",
        "\n".join(warnings_of(report)),
        kind.heading(version, report),
        *(table_as_text(*table) for table in kind.tables(report).items()),
    ]
    return "\n\n".join(filter(None, [*blocks, "\n".join(kind.notes(report))]))


def table_as_text(title: str, rows: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])
