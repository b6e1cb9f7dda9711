"""Every benchmark runs on a tiny scale, passes its own checks and reports its figures. No time is judged."""

import json
import re
import sys
from importlib.util import find_spec

import pytest

from benchmarks import features
from benchmarks.job import job_names, load_job, module_names
from benchmarks.peers import offline_environment
from benchmarks.sorted_classes.layouts import LAYOUTS
from tests.support import run, write_shards
from tests.warm import warm_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")

TINY = ("--scale", 0.00001, "--rounds", 1)
# The processes that a benchmark starts are warm forks too. They find the modules that lie beside this script.
LAUNCHER = """
import os, runpy, sys

from tests.warm import warm_python, warm_spawn

os.environ["PYTHONPATH"] += os.pathsep + os.path.dirname(__file__)
sys.modules["trl"] = None  # it needs transformers
with warm_spawn():
    sys.executable = warm_python()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""
# The job `text` needs a newer `tokenizers` than the tests' transformers allows, and would download a vocabulary.
TOKENIZERS = """
from types import SimpleNamespace


class Tokenizer:
    from_pretrained = from_file = staticmethod(lambda name: Tokenizer())

    def save(self, path):
        pass

    def compile(self):
        return self

    def get_vocab(self):
        return {"few": 0, "short": 1, "words": 2}

    def encode_batch(self, texts):
        return [SimpleNamespace(ids=list(text.encode())) for text in texts]
"""
# The command starts a process for each contender, which would take too long for all of them.
EVERY_CONTENDER = """
import json, shutil, sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks import trial
from benchmarks.job import Data, job_names, load_job
from benchmarks.loaders import through_loaders
from benchmarks.runner import make_once


def is_installed(contender):
    try:
        trial.import_for(contender)
    except ModuleNotFoundError as error:
        if find_spec(error.name.partition(".")[0]):
            raise
        return False
    return contender.program is None or shutil.which(contender.program)


checks = {}
for name in job_names():
    job = load_job(name)
    data = Data(Path(sys.argv[1], name))
    make_once(job, data, rows=3)
    checks[name] = {}
    loaders = through_loaders(job)
    chosen = loaders if name == "graphs" else loaders[:1]
    for contender in filter(is_installed, job.contenders + chosen):
        print(name, contender.name, file=sys.stderr)
        if contender.conversion and not (folder := data.converted(contender.conversion.name)).exists():
            folder.mkdir(parents=True)
            contender.conversion.write(data, folder)
        with trial.opened(contender, data) as loader:
            check = trial.check(job, loader)
        checks[name][contender.name] = [check["rows"], check["digest"]]
Path(sys.argv[1], "checks.json").write_text(json.dumps(checks))
"""


@pytest.fixture
def benchmark(tmp_path):
    """Runs `python -m <module> <arguments>`, which must end with status 0, and gives its output."""
    (tmp_path / "launcher.py").write_text(LAUNCHER)
    (tmp_path / "tokenizers.py").write_text(TOKENIZERS)
    (tmp_path / "transformers.py").write_text("raise ImportError")  # PyG tries it, and it needs the real tokenizers
    (tmp_path / "every_contender.py").write_text(EVERY_CONTENDER)
    env = offline_environment(tmp_path) | {"TMPDIR": str(tmp_path)}
    return lambda *command: run(tmp_path / "launcher.py", *command, env=env, timeout=200).stdout


def figures_in(output):
    """The first cell of each table row whose second cell is a number."""
    return re.findall(r"^\| (.*?) +\| +\d[\d,.]* \|", output, re.MULTILINE)


@pytest.mark.slow
def test_each_installed_contender_delivers_the_rows_of_its_baseline(benchmark, tmp_path):
    benchmark("every_contender", tmp_path)
    checks = json.loads((tmp_path / "checks.json").read_text())
    for job in job_names():
        baseline = load_job(job).contenders[0].name
        rows, digest = checks[job][baseline]
        assert rows == 3
        assert {"ours", "ours-2w"} <= set(checks[job])
        assert checks[job] == {name: [rows, digest] for name in checks[job]}, job


def test_a_job_reports_its_speeds_and_gives_a_chart(benchmark, tmp_path):
    results = tmp_path / "results.json"
    output = benchmark("benchmarks", "proteins", *TINY, "--only", "ours", "--json", results)
    assert "proteins: 10 rows" in output
    assert "The 2 contenders that finished delivered the same rows." in output
    assert {"hand-loop", "ours"} <= set(figures_in(output))

    benchmark("benchmarks.chart", results, tmp_path / "chart.svg")
    assert ">datapipes<" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize(
    ("measure", "column"), [("index", "Indexing, s"), ("resume", "Resume at 90%"), ("shuffle-quality", "Quality")]
)
def test_a_job_reports_its_other_measures(measure, column, benchmark):
    output = benchmark("benchmarks", "smiles", "--measure", measure, "--scale", 0.002, "--rounds", 1, "--only", "ours")
    assert column in output
    assert "ours" in figures_in(output)


def test_a_job_reports_each_loader_by_cpu_seconds_too(benchmark):
    chosen = ["pipe-0w-32", "dataloader-2w-1024"]
    output = benchmark("benchmarks", "embeddings", "--measure", "loaders", *TINY, "--only", ",".join(chosen))
    assert "By CPU" in output
    assert "The 3 contenders that finished delivered the same rows." in output
    assert set(chosen) <= set(figures_in(output))


def test_each_feature_reports_its_figures(benchmark):
    sections = benchmark("benchmarks.features", *TINY).split("## ")[1:]
    assert [section.partition(":")[0] for section in sections if figures_in(section)] == module_names(features)


def test_sorted_classes_reports_each_layout(benchmark):
    small = ("--scale", 0.0002, "--seeds", 1, "--ranks", 2)
    output = benchmark("benchmarks.sorted_classes", *small, "--peers-python", warm_python())
    layouts = {f"{layout}, {batching}, 2 rank(s)" for layout in LAYOUTS for batching in ("fixed", "budget", "packed")}
    peers = {"Hugging Face streaming, tuned"} if find_spec("datasets") else set()
    assert layouts | peers <= set(figures_in(output))


def test_store_levels_reports_each_level(benchmark, tmp_path):
    output = benchmark("benchmarks.store_levels", "csv", write_shards(tmp_path / "csv", [20]), "--rounds", 1)
    assert figures_in(output) == ["source", "default", "1", "3", "9", "19"]


def test_huge_source_reports_a_format(benchmark):
    assert figures_in(benchmark("benchmarks.huge_source", "csv", "--files", 3, "--bytes", 50_000)) == ["csv"]


def test_growth_reports_each_pass(benchmark):
    output = benchmark("benchmarks.growth", "--files", 4, "--rows", 20, "--rounds", 1)
    assert figures_in(output) == ["filter", "buckets", "cache"]
