"""Writing a table of any length as Parquet or CSV, a chunk at a time."""

import json
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from ...models.disk import written_whole
from ...models.errors import InputError
from ...models.logs.database import Database, literal
from ...models.logs.source import blaming
from ...models.logs.writer import as_spreadsheet_text

Chunk = Mapping[str, list[str] | np.ndarray]  # texts, numbers [rows], or vectors [rows, W]
_FORMATS = {
    ".parquet": "FORMAT parquet, ROW_GROUP_SIZE 32768",
    ".csv": "FORMAT csv, HEADER",
    ".csv.gz": "FORMAT csv, HEADER, COMPRESSION gzip",
}


def write_table(
    out: Path, chunks: Iterable[Chunk], suffixes: Iterable[str] = _FORMATS, private: bool = True
) -> int:
    """Returns the number of rows. There must be at least one chunk."""
    if not (suffix := next(filter(out.name.lower().endswith, suffixes), None)):
        raise InputError(f"--out must end in {' or '.join(suffixes)}, and {out.name} does not")
    with written_whole(out, private=private) as draft, closing(Database()) as database:
        database.run("SET threads = 1")
        for number, chunk in enumerate(chunks):
            with blaming(out):
                _add(
                    database,
                    "INSERT INTO output" if number else "CREATE TABLE output AS",
                    chunk,
                    suffix != ".parquet",
                )
        with blaming(out):
            how = f"{_FORMATS[suffix]}, USE_TMP_FILE false"
            return database.values(f"COPY output TO {literal(draft)} ({how})")[0]


def _add(database: Database, verb: str, chunk: Chunk, for_csv: bool) -> None:
    """DuckDB scans NumPy's numbers in place. Texts go as JSON, which is far faster than as a list."""
    numbers, texts, unpacked, selected = {}, [], [], []
    for name, values in chunk.items():
        if isinstance(values, list):
            texts.append(json.dumps(values))
            unpacked.append(f"""unnest(from_json(?, '["VARCHAR"]')) AS {name}""")
            selected.append(f"{as_spreadsheet_text(name)} AS {name}" if for_csv else name)
        else:
            parts = {f"{name}_{at}": part.copy() for at, part in enumerate(np.atleast_2d(values.T))}
            numbers |= parts
            selected.append(f'{"list_value" * (values.ndim > 1)}({", ".join(parts)}) AS "{name}"')
    rows = f"FROM (SELECT {', '.join(unpacked)}) POSITIONAL JOIN numbers"
    # Room for a few row groups. The rest waits on disk.
    database.run(f"SET memory_limit = '{48 + len(numbers)}MB'")
    database.register("numbers", numbers)
    database.run(f"{verb} SELECT {', '.join(selected)} {rows}", texts)
