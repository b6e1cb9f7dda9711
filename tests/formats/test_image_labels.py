"""`label` numbers the class folders as torchvision's ImageFolder does."""

import re
import shutil
import threading
from contextlib import ExitStack
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
import torch
from packaging.version import Version
from PIL import Image
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.clouds import Azure, Google, Hub, keep_to_loopback
from tests.formats.reading import columns_of, write

pytestmark = [pytest.mark.filterwarnings("error::UserWarning")]
if Version(fsspec.__version__) < Version("2025.9"):  # it may drop the server's Last-Modified
    pytestmark.append(pytest.mark.filterwarnings("ignore:The server names no version"))


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def photos(root, *names):
    for name in names:
        Image.new("L", (2, 2)).save(write(root / f"{name}.png", b""))
    return root


def labels(paths, **options):
    return columns_of(dp.shard_files(paths).batched_parse_image(label=True, **options))["label"]


def test_classes_are_the_top_folders_in_plain_string_order(tmp_path):
    root = photos(tmp_path / "photos", "2/a", "10/a", "Zebra/a", "cat/deep/a", "cat/z", "cat-2/a")
    numbers = {"10": 0, "2": 1, "Zebra": 2, "cat": 3, "cat-2": 4}
    memory = fsspec.filesystem("memory")
    memory.put(str(root), str(root), recursive=True)
    for paths in (root, f"{root}/**/*.png", list(root.iterdir()), f"memory://{root}"):
        for options in ({"label": True}, {"label": True, "columns": "path"}, {"columns": ["label", "path"]}):
            (batch,) = dp.shard_files(paths).batched_parse(**options).distribute_even(6)
            assert batch["label"].dtype == torch.int64
            assert batch["label"].tolist() == [numbers[p.split("/photos/")[1].split("/")[0]] for p in batch["path"]]
    memory.rm(str(root), recursive=True)
    assert list(columns_of(dp.shard_files(root).batched_parse_image())) == ["image", "path"]


def test_a_class_counts_even_if_all_its_images_are_skipped(tmp_path):
    write(photos(tmp_path, "ant/a", "cat/a") / "bee/a.png", b"damaged")
    for stage in ("batched_parse", "batched_parse_image"):
        with pytest.warns(UserWarning, match="1 bad row"):
            assert columns_of(getattr(dp.shard_files(tmp_path), stage)(label=True, on_error="skip"))["label"] == [0, 2]


@pytest.fixture(params=["local", "memory", "zip", "tar", "http", Azure, Google, Hub])
def published(request, tmp_path, monkeypatch):
    """A function that gives `shard_files` for a path below `tmp_path / "data"`, as the files are at its first call."""
    root = tmp_path / "data"
    options = {}
    with ExitStack() as stack:

        @cache
        def url():
            if request.param == "local":
                return f"{root}/{{}}"
            if request.param in ("zip", "tar"):
                archive = shutil.make_archive(tmp_path / "all", request.param, tmp_path, "data")
                return f"{request.param}://data/{{}}::file://{archive}"
            if request.param == "http":
                pytest.importorskip("aiohttp")
                server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=root)))
                threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
                stack.callback(server.shutdown)
                return f"http://127.0.0.1:{server.server_port}/{{}}"
            if request.param == "memory":
                fsspec.filesystem("memory").put(str(root), str(root), recursive=True)
                stack.callback(fsspec.filesystem("memory").rm, str(root), recursive=True)
                return f"memory://{root}/{{}}"
            pytest.importorskip(request.param.client)
            keep_to_loopback(monkeypatch)
            cloud = stack.enter_context(request.param())
            options.update(cloud.options)
            for path in root.rglob("*.png"):
                cloud.put(str(path.relative_to(root)), path.read_bytes())
            return f"{cloud.root}/{{}}"

        yield lambda path: dp.shard_files(url().format(path), storage_options=options)


@pytest.mark.parametrize("glob", ["", "/*/*.png"])
def test_a_class_has_one_label_in_every_split_or_the_list_of_classes_is_asked_for(tmp_path, published, glob):
    classes = ["cat", "old dog", "red fox"]
    splits = {"train": classes, "test": classes[:2], "val": classes[::2], "holdout": classes[1:]}
    photos(tmp_path / "data", *(f"{split}/{name}/a" for split, names in splits.items() for name in names))
    for split, names in splits.items():
        files = published(split + glob)
        expected = list(map(classes.index, names))
        if split in ("train", "test"):
            assert columns_of(files.batched_parse_image(label=True))["label"] == expected
        else:
            with pytest.raises(dp.DataError, match=re.escape(f"classes={classes}")):
                list(files.batched_parse_image(label=True))
        assert columns_of(files.batched_parse_image(classes=classes))["label"] == expected


@pytest.mark.parametrize(
    ("train", "val"), [("seg_train/seg_train", "seg_test/seg_test"), ("Training/images", "Val2/images")]
)
def test_splits_are_found_further_up(tmp_path, train, val):
    photos(tmp_path, f"{train}/cat/a", f"{train}/dog/a", f"{train}/fox/a", f"{val}/cat/a", f"{val}/fox/a")
    assert labels(tmp_path / train) == [0, 1, 2]
    with pytest.raises(dp.DataError, match=r"class folder\(s\) dog"):
        labels(tmp_path / val)


@pytest.mark.parametrize(
    ("path", "message", "expected"),
    [
        ("{test,train,val}", "test, train, val look like splits", [2, 2, 0, 1, 2, 1, 1]),
        ("test", "all images lie in one folder", [2, 2]),
        ("val", "only the folder dog, while train has more", None),
        ("train/{cat,fox}", r"class folder\(s\) dog", [0, 2]),
        ("train/fox/a.png", "one file", [2]),
    ],
)
def test_folders_that_do_not_show_the_classes_are_refused(tmp_path, path, message, expected):
    names = [
        "train/cat/a",
        "train/dog/a",
        "train/fox/a",
        "val/dog/old/a",
        "val/dog/young/a",
        "test/fox/a",
        "test/fox/b",
    ]
    path = photos(tmp_path / "data", *names) / path
    with pytest.raises(dp.DataError, match=f"{message}.*classes="):
        labels(path)
    assert labels(path, classes=["cat", "dog", "fox"]) == (expected or [1, 1])


def test_only_folders_that_may_be_classes_count(tmp_path):
    root = photos(tmp_path / "pets", "cat/a", "fox/a")
    photos(tmp_path, "zoo/cat/a", "zoo/elk/a", "test/blank/a")
    write(root / "annotations/cat.xml", "<cat/>")
    assert labels(f"{root}/*/*.png") == [0, 1]
    (root / "dog").mkdir()
    with pytest.raises(dp.DataError, match=r"class folder\(s\) dog"):
        labels(f"{root}/*/*.png")


def test_classes_give_their_own_order_and_must_cover_every_image(tmp_path):
    root = photos(tmp_path / "cat", "cat/a", "dog/a")
    assert labels(root, classes=["dog", "cat"]) == [1, 0]
    assert labels(root, classes=["cat", "dog"]) == [0, 1]
    with pytest.raises(dp.DataError, match=r"dog/a\.png: it lies in none of the folders"):
        labels(root, classes=["cat"])
    for wrong in ("cat", [], {"cat", "dog"}, [0, 1], ["cat", "cat"]):
        with pytest.raises((TypeError, ValueError), match="classes "):
            dp.shard_files(root).batched_parse_image(classes=wrong)


def test_images_beside_the_class_folders_are_refused_until_they_are_moved(tmp_path):
    pipe = dp.shard_files(photos(tmp_path, "cat/a", "dog/a", "loose")).batched_parse_image(label=True)
    with pytest.raises(dp.DataError, match=r"loose\.png: .*no label"):
        list(pipe)
    assert labels(f"{tmp_path}/*/") == [0, 1]
    (tmp_path / "ant").mkdir()
    (tmp_path / "loose.png").rename(tmp_path / "ant/a.png")
    assert columns_of(pipe)["label"] == [0, 1, 2]


def test_files_that_come_one_by_one_get_no_made_up_label(tmp_path):
    paths = IterableWrapper([str(path) for path in photos(tmp_path, "cat/a", "dog/a").glob("*/*")])
    with pytest.raises(dp.DataError, match=r"dp\.shard_files"):
        list(paths.batched_parse_image(label=True))
    assert sorted(columns_of(paths.batched_parse_image(classes=["ant", "cat", "dog"]))["label"]) == [1, 2]


def test_a_file_that_moves_to_another_class_changes_the_data(tmp_path):
    def pipe(root):
        return dp.shard_files(root).batched_parse_image(["image", "label"])

    root = photos(tmp_path / "photos", "cat/a", "cat/b", "dog/c")
    assert columns_of(pipe(root).cache_chunks(tmp_path / "cache"))["label"] == [0, 0, 1]
    next(iter(first := dp.Loader(pipe(root).distribute_even(1))))
    copied = dp.Loader(pipe(shutil.copytree(root, tmp_path / "copy")).distribute_even(1))
    copied.load_state_dict(first.state_dict())
    assert [batch["label"].item() for batch in copied] == [0, 1]

    (root / "cat/b.png").rename(root / "dog/b.png")  # the files keep their order
    with pytest.warns(UserWarning, match="written again"):
        assert columns_of(pipe(root).cache_chunks(tmp_path / "cache"))["label"] == [0, 1, 1]
    with pytest.raises(dp.DataError):
        (moved := dp.Loader(pipe(root).distribute_even(1))).load_state_dict(first.state_dict())
        next(iter(moved))
