"""The real clients of Azure, GCS, the Hub and HTTP list, fetch little, notice changes and report refusals."""

import io
import re
from itertools import islice
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datapipes as dp
from datapipes.files.file import local_file
from datapipes.files.listing import Paths
from datapipes.files.remote.storage import Storage
from datapipes.files.remote.versions import former_stamp_of
from datapipes.formats.base import Scan
from datapipes.formats.csv import CsvFormat
from datapipes.index.portable import portable_index, scans_from
from tests.clouds import Azure, Google, Hub, Web, keep_to_loopback
from tests.support import ids_of

pytestmark = [pytest.mark.filterwarnings(f"error:{start}") for start in ("Remote files", "cache_dir", "Skipping")]
ROWS = 12_000  # a file, which makes about 3 MiB


def only(*kinds):
    return pytest.mark.parametrize("cloud", kinds, indirect=True)


@pytest.fixture(params=[Azure, Google, Hub, Web])
def cloud(request, monkeypatch):
    others = keep_to_loopback(monkeypatch)
    monkeypatch.setenv("DATAPIPES_RETRY_SECONDS", "inf")  # so a request that is tried again times the test out
    pytest.importorskip(request.param.client)
    with request.param() as server:
        yield server
    assert not others


def table(first, rows=ROWS, letter=b"a"):
    return b"id,text\n" + b"".join(b"%d,%s\n" % (row, letter * 250) for row in range(first, first + rows))


def parquet(letter):
    sink = io.BytesIO()
    texts = ["a" * 100] * 500 + [letter * 100] + ["a" * 100] * 499
    options = {"compression": None, "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"id": range(1000), "text": texts}), sink, **options)
    return sink.getvalue()


def files(cloud, path, **options):
    return dp.shard_files(f"{cloud.root}/{path}", storage_options=cloud.options, **options)


def pipe_of(cloud, path, **options):
    return files(cloud, path, **options).batched_parse().chunk_shuffle(seed=1).distribute_even(batch_size=500)


def ids(pipe):
    return np.sort(np.concatenate(ids_of(pipe))).tolist()


def stamp_as_the_first_release(monkeypatch):
    for module in ("ranges", "versions"):
        monkeypatch.setattr(f"datapipes.files.remote.{module}.stamp_of", former_stamp_of)


def test_files_folders_and_globs_are_listed_as_local_ones_are(cloud, tmp_path):
    for row, name in enumerate(["box/a.csv", "box/b c.csv", "box/_SUCCESS", "box/deep/d.csv", "other/e.csv"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(table(row, 1))
        cloud.put(name, table(row, 1))
    patterns = ["", "box", "box/", "box/a.csv", "box/*.csv", "box/[ab]*", "*/*.csv", "**/*.csv", "box/**", "o*"]
    for pattern in patterns:
        local = [path.removeprefix(str(tmp_path)) for path in dp.shard_files(f"{tmp_path}/{pattern}")]
        assert [unquote(url.removeprefix(cloud.root)) for url in files(cloud, pattern)] == local, pattern
    assert ids(pipe_of(cloud, "**/*.csv")) == [0, 1, 3, 4]
    for pattern in ("box/z.csv", "box/*.tsv", "none/*.csv"):
        with pytest.raises(FileNotFoundError, match=re.escape(pattern)):
            list(files(cloud, pattern))


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.long_grid
def test_an_epoch_fetches_the_data_once_and_asks_nothing_else(cloud, tmp_path, copied):
    for number in range(2):
        cloud.put(f"train/{number}.csv", table(number * ROWS))
    len(pipe_of(cloud, "train/*.csv"))
    assert cloud.seen["listings"] <= 3
    cloud.seen.clear()
    pipe = pipe_of(cloud, "train/*.csv", cache_dir=tmp_path if copied else None)
    assert ids(pipe) == list(range(2 * ROWS))
    assert cloud.seen["reads"] > 4
    assert cloud.seen["bytes"] <= 1.1 * sum(map(len, cloud.files.values()))
    assert cloud.seen["listings"] <= 3
    assert cloud.seen["questions"] <= 2
    cloud.seen.clear()
    ids(pipe)
    assert set(cloud.seen) == (set() if copied else {"reads", "bytes"})


@pytest.mark.parametrize("now", [table(0, 9, b"b"), table(0, 2, b"b"), table(0, 20), None], ids=[*"=<>0"])
def test_an_object_that_is_replaced_or_removed_ends_the_run(cloud, now):
    cloud.put("train/a.csv", table(0, 9))
    cloud.put("train/b.csv", table(9, 1))
    pipe = pipe_of(cloud, "train")
    assert ids(pipe) == list(range(10))
    cloud.files.pop("train/a.csv") if now is None else cloud.put("train/a.csv", now)
    with pytest.raises(dp.DataError, match=r"train/a\.csv.*changed or removed"):
        next(iter(pipe))
    assert len(ids(pipe_of(cloud, "train"))) == (now or b"\n").count(b"\n")


@pytest.mark.parametrize("status", [401, 403])
def test_refused_credentials_are_not_tried_again(cloud, status):
    cloud.put("train/a.csv", table(0, 3))
    listed = pipe_of(cloud, "train")
    len(listed)
    cloud.refusal = status
    for pipe in (listed, *(pipe_of(cloud, path) for path in ("train/a.csv", "train", "train/*.csv", "train/[a].csv"))):
        with pytest.raises(PermissionError, match=re.compile(re.escape(cloud.root) + "/train.*credentials", re.DOTALL)):
            list(pipe)


@only(Google)
def test_a_token_that_never_worked_is_not_tried_again_by_gcsfs(cloud, caplog):
    cloud.refusal, cloud.reason = 401, "Invalid Credentials"
    with caplog.at_level("DEBUG", "gcsfs"), pytest.raises(PermissionError, match="credentials"):
        list(dp.shard_files("gs://box/*.csv", storage_options=cloud.options | {"project": "never-accepted"}))
    assert "retr" not in caplog.text


@only(Azure)
@pytest.mark.parametrize("root", ["abfs://box", "az://box", "az://box@account.blob.core.windows.net"])
def test_each_form_of_an_azure_url_is_kept(cloud, root):
    cloud.root = root
    cloud.put("account/a.csv", table(0, 3))
    assert list(files(cloud, "account/*.csv")) == [f"{root}/account/a.csv"]
    assert ids(pipe_of(cloud, "account")) == [0, 1, 2]


@only(Hub)
def test_files_named_one_by_one_share_a_listing(cloud):
    for number in range(40):
        cloud.put(f"train/{number}.csv", table(number, 1))
    assert ids(pipe_of(cloud, "train/{0..39}.csv")) == list(range(40))
    assert cloud.seen["listings"] + cloud.seen["questions"] <= 3


@only(Hub)
def test_a_server_that_names_no_version_is_asked_once_for_many_reads(cloud):
    cloud.names_versions = False
    cloud.put("train/a.csv", table(0))
    len(pipe := pipe_of(cloud, "train"))
    cloud.seen.clear()
    assert ids(pipe) == list(range(ROWS))
    assert cloud.seen["listings"] == 1 < cloud.seen["reads"]
    cloud.put("train/a.csv", table(0, letter=b"b"))
    with pytest.raises(dp.DataError, match="changed or removed"):
        next(iter(pipe))


@only(Google)
def test_a_change_of_metadata_changes_nothing(cloud):
    cloud.put("a.parquet", parquet("a"))
    loader = dp.Loader(pipe_of(cloud, "a.parquet"))
    first = ids_of(islice(loader, 1))
    state = loader.state_dict()
    cloud.metadata_edits += 1
    assert len(ids(loader)) == 1000
    resumed = dp.Loader(pipe_of(cloud, "a.parquet"))
    resumed.load_state_dict(state)
    assert sorted(np.concatenate(first + ids_of(resumed))) == list(range(1000))


@only(Google, Hub)
@pytest.mark.parametrize("earlier", [False, True])
def test_a_state_resumes_whichever_stamp_it_was_saved_with(cloud, monkeypatch, earlier):
    cloud.put("a.parquet", parquet("a"))
    with monkeypatch.context() as release:
        if earlier:
            stamp_as_the_first_release(release)
            release.setattr("datapipes.files.listing.with_versions", list)
        loader = dp.Loader(pipe_of(cloud, "a.parquet"))
        next(iter(loader))
        state = loader.state_dict()

    def resumed():
        loader = dp.Loader(pipe_of(cloud, "a.parquet"))
        loader.load_state_dict(state)
        return ids(loader)

    assert len(resumed()) == 500
    if not (earlier and isinstance(cloud, Hub)):  # whose files had no stamp
        cloud.put("a.parquet", parquet("b"))
        with pytest.raises(dp.DataError, match="written again"):
            resumed()


@only(Google)
def test_a_portable_index_that_holds_etags_serves_without_a_read(cloud, monkeypatch, tmp_path):
    cloud.put("a.csv", table(0, 3))
    url, index = f"{cloud.root}/a.csv", str(tmp_path / "index")
    with monkeypatch.context() as release:
        stamp_as_the_first_release(release)
        release.setattr("datapipes.index.portable._home", lambda file: "")
        listed = Paths([url], Storage(cloud.options)).files()
        assert listed[0].stamp == cloud.describe("a.csv")["etag"]
        scan = Scan(np.zeros((0, 5), np.int64), 7)
        (tmp_path / "index").write_bytes(portable_index(listed, [scan], "key"))
    cloud.seen.clear()
    for reads in (0, 1):  # after a change of metadata, the ends of the file vouch for it
        (found,) = scans_from(local_file(index), Paths([url], Storage(cloud.options)).files(), CsvFormat(), "key")
        assert (found.checksum, cloud.seen["reads"]) == (7, reads)
        cloud.metadata_edits += 1
