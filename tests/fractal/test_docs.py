import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "fractal.md"


def test_the_examples_run_and_explain_as_shown():
    page, names = PAGE.read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    assert names["scores"].lengths.tolist() == [2, 1, 4]
    assert f"```text\n{names['rank'].explain(names['histories'], names['candidates'])}\n```" in page
