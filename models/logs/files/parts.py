"""The files that a path stands for, and the format of each."""

import glob
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ...errors import InputError
from ..options import Source, TextOptions

_ENDINGS = {
    "parquet": r"\.(parquet|pq)(\.(gz|gzip|snappy|zst))?$",
    "json": r"\.(jsonl|ndjson|json)(\.gz|\.zst)?$",
    "csv": r"\.([ctp]sv|tab|txt|text|log|dat|data|inter|item|user)(\.gz|\.zst)?$",
}
_NOT_READ = (".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".feather", ".arrow", ".orc", ".avro", ".pkl")


class Part(NamedTuple):
    source: Source
    partitions: dict[str, str]  # the columns that Hive keeps in folder names, as in day=2026-01-31/


def parts_of(source: Source) -> list[Part]:
    """A table or a file alone, or the files of a folder or a pattern in the order of their names."""
    if not isinstance(source, str | os.PathLike):
        return [Part(source, {})]
    path = Path(source)
    if path.exists() and not path.is_dir():
        return [Part(path, {})]
    found = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files = dict.fromkeys(file for one in found for file in (_files_in(one) if one.is_dir() else [one]))
    if not files:
        raise InputError(f"{path}: {'the folder holds no data' if found else 'no such file'}")
    return [Part(file, _partitions(file)) for file in files]


def _files_in(folder: Path) -> list[Path]:
    if (folder / "_delta_log").exists():
        raise InputError(f"{folder}: a Delta table also holds deleted rows; save it as plain Parquet")
    # Spark and Hive keep markers, checksums and drafts under such names.
    data = (
        path for path in folder.rglob("*") if not any(n[0] in "._" for n in path.relative_to(folder).parts)
    )
    return sorted(filter(Path.is_file, data))


def _partitions(file: Path) -> dict[str, str]:
    pairs = (map(unquote, name.split("=")) for name in file.parent.parts if name.count("=") == 1)
    return {key: value.replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}


def format_of(path: Path, options: TextOptions) -> str | None:
    """The file's format, or None if neither the flag nor its name tells it."""
    if options.format not in (None, *_ENDINGS):
        raise InputError(f"{options.prefix}format must be csv, parquet or json, not {options.format!r}")
    name = path.name.lower()
    if not options.format and name.removesuffix(".gz").endswith(_NOT_READ):
        raise unknown_format(options)
    return options.format or next((kind for kind, end in _ENDINGS.items() if re.search(end, name)), None)


def unknown_format(options: TextOptions) -> InputError:
    return InputError(
        "jagrank reads CSV, TSV and JSON Lines (plain, .gz or .zst) and Parquet; save or unpack it as one "
        f"of them, or if it is one, add {options.prefix}format parquet, csv or json"
    )
