"""Tables in memory. DuckDB reads them, so the libraries that make them are never imported."""

from typing import Any

from ...errors import InputError

_TABLES = {
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
    ("polars", "LazyFrame"),
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
}


def scannable(table: Any) -> Any:
    """The table in a form that DuckDB reads whole. The caller's own is not changed."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(table).__mro__}
    if not kinds & _TABLES:
        raise InputError(
            f"it must be a path, or a pandas, Polars or Arrow table, and not of type {type(table).__name__}"
        )
    return _from_pandas(table) if ("pandas", "DataFrame") in kinds else table


def _from_pandas(frame: Any) -> Any:
    # DuckDB leaves out the index, though a named one is usually the id.
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame.copy(deep=False)
    has_objects = any(dtype.name == "object" for dtype in frame.dtypes)
    for place, dtype in enumerate(frame.dtypes):
        # DuckDB knows no periods or intervals, and rounds a category of long numbers to floats.
        unknown = dtype.name.startswith(("period", "interval")) or (
            dtype.name == "category" and dtype.categories.inferred_type != "string"
        )
        # One Arrow column makes it convert all the others to Arrow, which mixed objects do not survive.
        if unknown or (has_objects and type(dtype).__name__ == "ArrowDtype"):
            frame.isetitem(place, frame.iloc[:, place].astype(object))
    return frame
