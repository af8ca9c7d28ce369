import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_is_in_the_wheel():
    """An editable install would hide one that is missing."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = [
        file.parent for top in listed["package-dir"].values() for file in (ROOT / top).rglob("__init__.py")
    ]
    assert set(listed["packages"]) == {
        ".".join(["jagrank", *folder.relative_to(ROOT).parts]) for folder in found
    }
