"""The scratch DuckDB database in which a file is read or written."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def memory_size(container_limit: Path = Path("/sys/fs/cgroup/memory.max")) -> int:
    size = sys.maxsize
    with suppress(AttributeError):  # Windows has no sysconf
        size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # it reads "max" where there is none
        size = min(size, int(container_limit.read_text()))
    return size


class Database:
    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="jagrank-")
        self.folder = Path(self._scratch.name)
        # Past the limit, tables spill to the folder, and leave the rest of memory to the arrays.
        settings: dict[str, Any] = {
            "memory_limit": f"{min(memory_size() // 4, 2 << 30)}B",
            "temp_directory": str(self.folder / "spilled"),
            "autoinstall_known_extensions": False,
        }
        self._connection = duckdb.connect(config=settings)
        self.run, self.register = self._connection.execute, self._connection.register
        self.run("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        # It would turn a long IN into a join, which loses the order of the rows.
        self.run("SET disabled_optimizers = 'in_clause'")
        # By default a pandas column of objects gets its type from a sample, which a later value may not fit.
        self.run(f"SET pandas_analyze_sample = {2**40}")

    def close(self) -> None:
        self._connection.close()
        self._scratch.cleanup()

    def arrays(self, sql: str) -> list[np.ndarray]:
        """The columns of a query's result."""
        return [np.asanyarray(column) for column in self.run(sql).fetchnumpy().values()]

    def values(self, sql: str) -> list[Any]:
        """The first column of a query's result."""
        return self.arrays(sql)[0].tolist()
