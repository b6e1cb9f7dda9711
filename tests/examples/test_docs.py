"""The Python blocks of each page run as they stand, in order, and its links lead somewhere."""

import gzip
import re

from tests.examples.recipe_files import write_recipe_files
from tests.examples.science_files import write_science_files
from tests.loader.loaders import available
from tests.support import ROOT, run, sequence_of, torchrun, write_shards

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
BETWEEN_BLOCKS = "\n# The next block\n"


def code_of(page):
    return BETWEEN_BLOCKS.join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))


def without_dataloader2(code):
    return "\n".join(block for block in code.split(BETWEEN_BLOCKS) if "DataLoader2" not in block)


def test_the_code_in_the_docs_runs(tmp_path):
    folders = {tmp_path / page.relative_to(ROOT): code_of(page) for page in PAGES if code_of(page)}
    write_recipe_files(tmp_path / "docs/recipes.md")
    write_science_files(tmp_path / "docs/science.md")
    (tmp_path / "README.md").mkdir()
    records = "".join(f">UniRef50_{row} n=1\n{sequence_of(row)}\n" for row in range(2000))
    (tmp_path / "README.md/uniref50.fasta.gz").write_bytes(gzip.compress(records.encode()))
    if not available("DataLoader2"):
        folders = {folder: without_dataloader2(code) for folder, code in folders.items()}
    for folder, code in folders.items():
        write_shards(folder / "proteins", [700, 3, 300])
        (folder / "page.py").write_text(code, encoding="utf-8")
    codes = zip(folders, run("-m", "tests.examples.pages", *folders).stdout.split(), strict=True)
    failed = [f"{folder}:\n{(folder / 'output.txt').read_text()[-2000:]}" for folder, code in codes if code != "0"]
    assert not failed, "\n".join(failed)


def test_the_recipes_run_on_two_ranks_and_validate_as_one_does(tmp_path):
    write_recipe_files(tmp_path)
    page, ending = tmp_path / "page.py", '\nos.write(1, f"score {validate():.3f}\\n".encode())\n'
    page.write_text(code_of(ROOT / "docs/recipes.md") + ending, encoding="utf-8")
    two, one = (
        re.findall(r"score \S+", job.stdout) for job in (torchrun(2, page, cwd=tmp_path), run(page, cwd=tmp_path))
    )
    assert len(one) == 1 and two == 2 * one


def anchors_of(page):
    """As GitHub makes them of the headings."""
    text = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)}


def test_links_name_files_and_headings_that_exist():
    broken = []
    for page in [*PAGES, ROOT / "benchmarks/README.md"]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert not broken, "\n".join(broken)
