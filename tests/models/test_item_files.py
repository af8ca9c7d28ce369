"""Item files as people save them. The log `events.csv` has the items p1 to p6."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from jagrank.models import InputError, Ranker, train
from jagrank.models.logs.items import read_items
from jagrank.models.logs.options import TextOptions
from jagrank.service.cli import app
from tests.servers import eventually, serving

CASES = Path(__file__).parent / "log_cases" / "items"
ALL = [f"p{n}" for n in range(1, 7)]
QUICK = {"epochs": 1, "max_history": 8, "device": "cpu", "split": "none", "progress": False}


def attributes(source, **flags):
    file = read_items(source, TextOptions(**flags), "item_id")
    return dict(zip(file.ids, file.attributes, strict=True))


def column(tmp_path, cells, sep="\t"):
    rows = (f"p{n:02}{sep}{cell}" for n, cell in enumerate(cells))
    (tmp_path / "items.csv").write_text("\n".join([f"item_id{sep}x", *rows]))
    file = read_items(tmp_path / "items.csv", TextOptions(), "item_id")
    return [own.get("x") for own in file.attributes], file


def jagrank(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("items") / "model"
    train(CASES / "events.csv", folder, CASES / "hidden-column.csv", **QUICK).close()
    return folder


def test_imported_files_filter_as_their_cells_mean(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "model")
    (tmp_path / "shown.csv").write_text("item_id,hidden\np2,\np5,no\n")
    steps = [
        ([], None, "p1 p3 p4 p6"),
        ([tmp_path / "shown.csv"], None, " ".join(ALL)),
        (["prices.csv"], {"price": {"lte": 100}}, "p1 p4 p5"),
        (["dates.csv"], {"ends": {"gte": "2025-06-01"}}, "p2 p3 p6"),
        (["emptied-cell-before.csv", "emptied-cell.csv"], {"badge": "sale"}, "p2"),
        (["nested-attributes.jsonl"], {"brand": "Acme"}, "p2 p4 p6"),
        (["long-attributes.csv"], {"brand": "Acme", "price": {"gte": 30}}, "p4 p6"),
        (["hidden-column.csv"], None, "p1 p3 p4 p6"),
    ]
    with serving(folder) as client:

        def ranked(rule):
            reply = client.rank(history=[], candidates=ALL, filter=rule).json()
            return sorted(one["item"] for one in reply.get("items", ()))

        for files, rule, expected in steps:
            for file in files:
                jagrank("import", "--items", CASES / file, folder)
            eventually(lambda rule=rule, expected=expected: ranked(rule) == expected.split(), 20)


def test_a_version_hides_what_its_item_file_hides(trained):
    with Ranker.load(trained) as ranker:
        assert sorted(one.item for one in ranker.rank([], ALL).items) == ["p1", "p3", "p4", "p6"]
        ranker.add_items([{"item": "p2", "attributes": {"colour": "red"}}, {"item": "p5", "hidden": False}])
        assert sorted(one.item for one in ranker.rank([], ALL).items) == ["p1", "p3", "p4", "p5", "p6"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$19.99", "$1,200", "$5"], [19.99, 1200, 5]),
        (["24,50 €", "1 249,99 €", "2.300 €"], [24.5, 1249.99, 2300]),
        (["CHF 1'200.50", "CHF 7"], [1200.5, 7]),
        (["1,23,456.50", "-4"], [123456.5, -4]),
        (["1.250", "0.500", "2.125"], [1.25, 0.5, 2.125]),
        (["1e-07", "3"], [1e-07, 3]),
        (["02134", "10001", "94110"], ["02134", "10001", "94110"]),
        (["8GB", "16GB"], ["8GB", "16GB"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["12,54,60", "39,68", "7"], [[12, 54, 60], [39, 68], [7]]),
        (["\uff12\uff14\uff0e\uff15", "3"], [24.5, 3]),
        (["38|40", "42", "44"], [[38, 40], [42], [44]]),
        (["3/14/2025", "1/2/2025"], ["2025-03-14", "2025-01-02"]),
        (["14.03.2025 18:30", "1 Feb 2025"], ["2025-03-14T18:30:00Z", "2025-02-01"]),
    ],
)
def test_a_column_is_read_by_all_its_cells(tmp_path, cells, values):
    found, file = column(tmp_path, cells)
    assert (found, file.warnings) == (values, {})


@pytest.mark.parametrize(
    ("cells", "sep", "cause"),
    [
        (["2.300", "45"], "\t", "thousands or for decimals"),
        (["2,300", "1,125"], ";", "thousands or for decimals"),
        (["24,50", "19.99"], "\t", "decimal mark"),
        (["01/02/2025", "03/04/2025"], ",", "the day or the month first"),
    ],
)
def test_an_ambiguous_column_stops_with_the_cause(tmp_path, cells, sep, cause):
    with pytest.raises(InputError, match=f"'x'.*{cause}"):
        column(tmp_path, cells, sep)


def test_types_and_misfits_are_shown(tmp_path):
    (tmp_path / "items.csv").write_text(
        "item_id,price,ends\np1,$5,14/03/2025\np2,$7,soon\np3,ask,15/03/2025\n"
    )
    for arguments in ["inspect", CASES / "events.csv"], ["import", "--store", tmp_path / "store.db"]:
        said = " ".join(jagrank(*arguments, "--items", tmp_path / "items.csv").split())
        assert all(
            text in said for text in ("ends dates", "price numbers", "such as 'ask'", "such as 'soon'")
        )


def test_quotation_marks_in_tab_separated_text_are_text(tmp_path):
    found = attributes(CASES / "bare-quotes.tsv", columns="item,category,title,abstract")
    assert (list(found), found["p3"]["abstract"]) == (ALL, 'He measured the water at 14"')
    for quoted, text in ('"a ""b"""', 'a "b"'), ('"a\nb"', "a\nb"):
        assert column(tmp_path, [quoted, "c", "d"])[0] == [text, "c", "d"]


def test_item_events_serve_as_an_item_file(tmp_path):
    def item(id, time, **fields):
        fields = [{"name": name, "value": value} for name, value in fields.items()]
        return {"event": "item", "id": f"e{time}", "item": id, "timestamp": str(time), "fields": fields}

    click = {"event": "interaction", "id": "c", "item": "p9", "timestamp": "4", "fields": []}
    events = [item("p1", 3, price=4), item("p1", 1, title="Lamp", price=9, tags=["a", "b"]), click]
    (tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    file = read_items(tmp_path / "events.jsonl", TextOptions(), "item")
    assert (file.ids, file.names, file.attributes) == (["p1"], ["Lamp"], [{"price": 4, "tags": ["a", "b"]}])
