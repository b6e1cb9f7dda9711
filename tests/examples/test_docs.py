"""The Python blocks of each page run as they stand, in order."""

import re

import pytest

from tests.support import ROOT, run, write_shards

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_the_code_in_the_docs_runs(page, tmp_path):
    write_shards(tmp_path / "proteins", [700, 3, 300])
    run("-c", code_of(page), cwd=tmp_path)
