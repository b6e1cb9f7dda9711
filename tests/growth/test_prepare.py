"""Independent jobs share the one-off work, and training then starts without it."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from datapipes.cli.main import main
from datapipes.formats.csv import CsvFormat
from tests.growth.preparing import PIPES
from tests.support import ids_of, run

FILES = 60


@pytest.fixture
def corpus(corpus):
    return corpus.add_many((f"{number:02}" for number in range(FILES)), 25)


@pytest.fixture
def scanned(monkeypatch):
    names = []
    scan_many = CsvFormat.scan_many
    monkeypatch.setattr(CsvFormat, "scan_many", lambda *given: names.extend(given[1]) or scan_many(*given))
    return names


def assert_prepared(kind, corpus, noting, scanned, tmp_path):
    noting.take()
    scanned.clear()
    pipe = PIPES[kind](corpus.rows(), noting, tmp_path)
    len(pipe)
    assert not scanned
    assert set(noting.take()) <= set(corpus.files["00"] if "cache" in kind else ())  # a cache's trial
    assert sorted(row for batch in ids_of(pipe) for row in batch) == [row for row in corpus.ids() if row % 5]


@pytest.mark.parametrize("kind", PIPES)
def test_jobs_that_run_one_after_the_other_each_do_their_share(corpus, noting, scanned, tmp_path, kind):
    for part in (2, 0, 3, 1):
        assert PIPES[kind](corpus.rows(), noting, tmp_path).prepare(part=part, parts=4) == (part == 1)
        assert 0.2 < len(set(noting.take())) / len(corpus.ids()) < 0.3
    assert_prepared(kind, corpus, noting, scanned, tmp_path)


@pytest.mark.parametrize("kind", ["buckets", "cache and budget"])
def test_jobs_that_run_together_do_too_also_when_one_is_killed_and_run_again(corpus, noting, scanned, tmp_path, kind):
    def job(part, *killed_after):
        arguments = ("-m", "tests.growth.preparing", tmp_path, kind, part, *killed_after)
        return run(*arguments, timeout=90, check=not killed_after)

    with ThreadPoolExecutor(4) as pool:
        killed, *others = pool.map(lambda arguments: job(*arguments), [(0, 200), (1,), (2,), (3,)])
    assert killed.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
    assert [other.stdout for other in others] == ["False\n"] * 3
    assert job(0).stdout == "True\n"
    for part in range(4):
        assert len(set((tmp_path / f"rows-{part}").read_text().split())) < 0.35 * len(corpus.ids())
    assert_prepared(kind, corpus, noting, scanned, tmp_path)


def test_the_same_jobs_again_share_the_new_files(corpus, noting, tmp_path):
    for names in ((), (f"x{number}" for number in range(8))):
        old = set(noting.take()) and set(corpus.ids())
        corpus.add_many(names, 25)
        done = [PIPES["filter"](corpus.rows(), noting, tmp_path).prepare(part=part, parts=3) for part in range(3)]
        assert done[-1]
    assert sorted(noting.take()) == sorted(set(corpus.ids()) - old)


def test_the_command_indexes_a_share_and_the_last_one_writes_the_output(corpus, scanned, tmp_path, capsys):
    for part in range(3):
        assert not (tmp_path / "index").exists()
        assert not main(["index", str(corpus.folder), "--part", f"{part}/3", "--output", str(tmp_path / "index")])
        assert abs(len(scanned) - (part + 1) * FILES / 3) <= 1
    assert "Part 1/3 is done. Others are not yet.\nIndexed 1,500 rows" in capsys.readouterr().out
    assert (tmp_path / "index").exists()


@pytest.mark.parametrize("options", [{"part": 4, "parts": 4}, {"part": 1}, {"part": -1, "parts": 2}, {"parts": 0}])
def test_a_part_that_does_not_exist_is_refused(corpus, options):
    with pytest.raises(ValueError, match="part"):
        corpus.rows().prepare(**options)
