"""The Python blocks of each page run as they stand, in order, and its links lead somewhere."""

import re

from tests.support import ROOT, run, write_shards

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))


def test_the_code_in_the_docs_runs(tmp_path):
    folders = {tmp_path / page.relative_to(ROOT): code_of(page) for page in PAGES if code_of(page)}
    for folder, code in folders.items():
        write_shards(folder / "proteins", [700, 3, 300])
        (folder / "page.py").write_text(code, encoding="utf-8")
    codes = zip(folders, run("-m", "tests.examples.pages", *folders).stdout.split(), strict=True)
    failed = [f"{folder}:\n{(folder / 'output.txt').read_text()[-2000:]}" for folder, code in codes if code != "0"]
    assert not failed, "\n".join(failed)


def test_links_name_files_that_exist():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8"))]
    assert links and not [(page.name, link) for page, link in links if not (page.parent / link).exists()]
