from dataclasses import asdict

import numpy as np
import pytest

from jagrank.models import InputError
from jagrank.models.logs.items import read_items
from jagrank.models.logs.options import LogOptions, TextOptions
from jagrank.models.logs.reader import read_log

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))

LONG = 2**60 + 1  # a float cannot hold it
LOG = f"""user,item,action,time
7,{LONG},view,2024-03-01 10:00:00.25
,5,view,2024-03-01 11:00:00
8,5,,2024-03-01 09:00:00
7,5,buy,2024-03-01 08:00:00
8,,buy,2024-03-01 08:00:00
"""
KINDS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
}


def assert_same(found, expected):
    np.testing.assert_equal(asdict(found), asdict(expected))


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(LOG)
    frame = pd.read_csv(path, dtype={"item": "Int64"}, parse_dates=["time"], date_format="ISO8601")
    return frame.assign(item=pd.array([LONG, 5, 5, 5, None], "Int64")), read_log(path)


TYPED = {
    "ids that became floats": lambda frame: frame,
    "nanoseconds": lambda frame: frame.astype({"time": "datetime64[ns]"}),
    "a zone": lambda frame: frame.assign(time=frame.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "categories": lambda frame: frame.astype(dict.fromkeys(("user", "item", "action"), "category")),
    "nullable": lambda frame: frame.convert_dtypes(),
    "backed by Arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", TYPED)
def test_a_table_gives_the_log_that_its_file_gives(log, kind, form):
    frame, expected = log
    assert_same(read_log(KINDS[kind](TYPED[form](frame))), expected)


PANDAS = {
    "named index": lambda frame: frame.set_index("time"),
    "two levels": lambda frame: frame.set_index(["user", "time"]),
    "index that is a column too": lambda frame: frame.set_index("user", drop=False),
    "unnamed index": lambda frame: frame.set_axis([9, 3, 3, 1, 0]),
    "mixed objects": lambda frame: frame.assign(user=[7, pd.NA, "8", "7", 8]),
    "mixed objects beside Arrow": lambda frame: frame.astype({"item": "int64[pyarrow]"}).assign(
        user=[7, None, "8", "7", 8]
    ),
    "odd unused columns": lambda frame: frame.assign(
        band=pd.cut(range(5), 2), month=frame.time.dt.to_period("M"), other=[{}, [1], "a", 2, None]
    ),
}


@pytest.mark.parametrize("form", PANDAS)
def test_what_only_pandas_can_hold(log, form):
    frame = PANDAS[form](log[0])
    before = frame.copy()
    assert_same(read_log(frame), log[1])
    pd.testing.assert_frame_equal(frame, before)


def test_columns_named_by_numbers_and_a_late_value_of_another_type():
    frame = pd.DataFrame({0: [1] * 5001 + ["x"] + [1] * 5001, 1: 2})
    assert read_log(frame, LogOptions("0", "1")).user_ids == ["1", "x"]


def test_a_query_reads_a_table(log):
    assert read_log(log[0], LogOptions(query="FROM log WHERE action = 'buy'")).item_ids == ["5"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_gives_the_items_that_its_files_give(tmp_path, kind):
    n = np.arange(40)
    frame = pd.DataFrame(
        {
            "name": [f"thing {i}" if i % 7 else None for i in n],
            "price": np.where(n == 3, np.nan, n * 1.1),
            "weight": (n / 10).astype(np.float32),
            "size": np.where(n % 5, n % 3 * 5.0, np.nan),
            "new": n % 2 == 0,
            "brand": pd.Categorical(np.array(["b", "a", None])[n % 3]),
            "tags": [[["x", "y z"], ["x"], [], None][i % 4] for i in n],
        },
        pd.Index(n * 3, name="sku"),
    )
    frame.to_parquet(tmp_path / "items.parquet")
    frame.assign(tags=frame.tags.str.join("|")).to_csv(tmp_path / "items.csv")
    found = read_items(KINDS[kind](frame if kind == "pandas" else frame.reset_index()), TextOptions(), "sku")
    for name in "items.csv", "items.parquet":
        assert_same(found, read_items(tmp_path / name, TextOptions(), "sku"))


def test_messages_say_the_table(log):
    with pytest.raises(InputError, match=r"^the table: row 3 has no time"):
        read_log(log[0].assign(time=[1, 2, None, 4, 5]))
    with pytest.raises(InputError, match=r"^the table: none of its 0 rows"):
        read_log(log[0][:0])


@pytest.mark.parametrize("source", [[("u", "i")], {"user": np.arange(2)}, None, pd.Series([1]), b"log.csv"])
def test_anything_else_is_refused(source):
    for read in read_log, lambda source: read_items(source, TextOptions(), "id"):
        with pytest.raises(InputError, match=f"a path, or a pandas, .* not of type {type(source).__name__}"):
            read(source)
