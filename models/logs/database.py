"""The scratch DuckDB database in which a file is read or written."""

from contextlib import ExitStack
from typing import Any

import duckdb
import numpy as np

from ..disk import scratch_folder
from ..memory import memory_size


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self) -> None:
        self._scratch = ExitStack()
        self.folder = self._scratch.enter_context(scratch_folder())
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
        self._scratch.close()

    def arrays(self, sql: str) -> list[np.ndarray]:
        """The columns of a query's result."""
        return [np.asanyarray(column) for column in self.run(sql).fetchnumpy().values()]

    def values(self, sql: str) -> list[Any]:
        """The first column of a query's result."""
        return self.arrays(sql)[0].tolist()
