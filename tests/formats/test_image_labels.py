"""`label` numbers the class folders as torchvision's ImageFolder does."""

import shutil

import fsspec
import pytest
import torch
from PIL import Image
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.formats.reading import columns_of, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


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


def test_doubtful_classes_give_a_warning(tmp_path):
    root = photos(tmp_path, "train/cat/a", "train/cat/b", "train/train/a", "val/cat/a")
    with pytest.warns(UserWarning, match="train, val look like splits"):
        labels(root)
    with pytest.warns(UserWarning, match="every label is 0"):
        assert labels(root / "train/cat") == [0, 0]
    assert labels(root / "train") == [0, 0, 1]
    (root / "train/dog").mkdir()
    with pytest.warns(UserWarning, match="No image is read from 1 folder.*: dog"):
        assert labels(root / "train") == [0, 0, 1]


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
