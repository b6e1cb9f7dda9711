"""WebDataset shards give what webdataset reads from them, and other archives the same or a message."""

import gzip
import io
import json
import os
import shutil
import subprocess
import tarfile

import fsspec
import numpy as np
import pytest
import torch
import webdataset

import datapipes as dp
from datapipes.files.cache import pack
from datapipes.files.remote.file import RemoteFile
from tests.formats.reading import COMPRESSORS, write

pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("tiny_blocks")]
PACKINGS = pytest.mark.parametrize("packing", ["", ".gz"])


def archive_of(members, format=tarfile.PAX_FORMAT, **options):
    """A member is (name, bytes), or (name, type, link)."""
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w", format=format, **options) as archive:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if len(rest) == 1:
                info.size = len(rest[0])
                archive.addfile(info, io.BytesIO(rest[0]))
            else:
                info.type, info.linkname = rest
                archive.addfile(info)
    return stream.getvalue()


def shard(folder, members, packing="", name="a", **options):
    data = members if isinstance(members, bytes) else archive_of(members, **options)
    return write(folder / f"{name}.tar{packing}", COMPRESSORS.get(packing, bytes)(data))


def pairs(count):
    return [each for n in range(count) for each in [(f"{n}.cls", b"%d" % n), (f"{n}.jpg", bytes([n + 1]) * 700)]]


def expected_pairs(numbers):
    return [{"key": str(n), "cls": n, "jpg": bytes([n + 1]) * 700} for n in numbers]


def rows(paths, **options):
    found = []
    for chunk in dp.shard_files(paths).batched_parse_tar(**options):
        columns = {name: values.tolist() for name, values in chunk.items()}
        found += [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return found


def steps(paths, **options):
    return len(dp.shard_files(paths).batched_parse_tar(**options).distribute_even(1))


def source_of(paths, **options):
    return dp.shard_files(paths).batched_parse_tar(**options)._source


def by_webdataset(path):
    with open(path, "rb") as stream:
        samples = list(webdataset.tariterators.group_by_keys(
            webdataset.tariterators.tar_file_expander([{"url": "", "stream": stream}])
        ))  # fmt: skip
    decoded = map(webdataset.autodecode.Decoder([]), samples)
    return [{"key": each["__key__"]} | {n: v for n, v in each.items() if not n.startswith("__")} for each in decoded]


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """Gives a file a URL. `sizes` are those of the requests."""

    def upload(path):
        fsspec.filesystem("memory").pipe_file(f"{tmp_path}/{path.name}", path.read_bytes())
        return f"memory://{tmp_path}/{path.name}"

    def counted(file, start, stop, fetch=RemoteFile._fetch):
        upload.sizes.append(stop - start)
        return fetch(file, start, stop)

    upload.sizes = []
    monkeypatch.setattr(RemoteFile, "_fetch", counted)
    yield upload
    fsspec.filesystem("memory").rm(str(tmp_path), recursive=True)


@PACKINGS
@pytest.mark.parametrize("format", ["USTAR_FORMAT", "GNU_FORMAT", "PAX_FORMAT"])
def test_shards_give_what_webdataset_reads(tmp_path, remote, format, packing):
    keys = ["a", "./b", "v1.2/c", "é 猫", "long/" * 25 + "d", "_e", "a path=b size=7"]
    keys += [] if format == "USTAR_FORMAT" else ["f" * 700]
    values = [{"n": 1}, {"n": 2.5, "s": ["x", 0]}, [1, 2], [], 2**70, [None], True, {}]
    path = tmp_path / f"a.tar{packing}"
    with webdataset.TarWriter(str(path), format=format) as writer:
        for n, key in enumerate(keys):
            nested = archive_of([("inner.jpg", b"x" * n)])
            sample = {"JPG": b"\xff" * 256 * n, "txt": "é\n" * n, "seg.cls": -n, "bin": nested}
            writer.write({"__key__": key, "json": values[n], **sample})
    expected = by_webdataset(path)
    assert [row["key"] for row in expected] == keys
    assert repr(rows(path)) == repr(expected)  # which tells 1 from 1.0
    assert rows(remote(path)) == expected
    assert source_of(path).index().fingerprint == source_of(remote(path)).index().fingerprint


def test_sizes_may_stand_in_pax_records_or_in_base_256(tmp_path):
    pax, binary = tarfile.TarInfo("a.bin"), tarfile.TarInfo("b.bin")
    pax.pax_headers = {"size": "3"}
    header = bytearray(binary.tobuf(tarfile.GNU_FORMAT))
    header[124:136] = b"\x80" + (2).to_bytes(11, "big")
    header[148:156] = b"%06o\0 " % tarfile.calc_chksums(header)[0]
    data = pax.tobuf(tarfile.PAX_FORMAT) + b"one".ljust(512, b"\0") + header + b"ab".ljust(1536, b"\0")
    path = shard(tmp_path, tarfile.TarInfo.create_pax_global_header({"comment": "as git adds"}) + data)
    assert rows(path) == by_webdataset(path) == [{"key": "a", "bin": b"one"}, {"key": "b", "bin": b"ab"}]


@PACKINGS
def test_a_member_that_a_sample_or_a_shard_lacks_is_null(tmp_path, packing):
    shard(tmp_path, [("a.cls", b"1\n"), ("a.txt", b""), ("a.jpg", b""), ("b.cls", b"2"), ("b.json", b"[1]")], packing)
    shard(tmp_path, [("c.png", b"c")], packing, name="b")
    (batch,) = dp.shard_files(tmp_path).batched_parse().distribute_even(3)
    np.testing.assert_array_equal(batch.pop("cls"), [1, 2, np.nan])
    assert batch == {
        "key": ["a", "b", "c"],
        "txt": ["", None, None],
        "jpg": [b"", None, None],
        "json": [None, [1], None],
        "png": [None, None, b"c"],
    }
    (batch,) = dp.shard_files(tmp_path / f"a.tar{packing}").batched_parse(["CLS"]).distribute_even(2)
    assert (batch["CLS"].dtype, batch["CLS"].tolist()) == (torch.int64, [1, 2])


def test_no_class_number_is_rounded_for_a_null(tmp_path):
    assert rows(shard(tmp_path, [("a.cls", b"%d" % (2**60 + 1))]))[0]["cls"] == 2**60 + 1
    with pytest.raises(dp.DataError, match=r"b\.tar: .*float cannot hold"):
        steps(shard(tmp_path, [("a.cls", b"%d" % (2**60 + 1)), ("b.txt", b"")], name="b"))


@PACKINGS
def test_notes_and_scratch_are_left_out(tmp_path, packing):
    members = [("d.x", tarfile.DIRTYPE, ""), ("d.x/._a.cls", b"\0"), ("d.x/a.cls", b"1"), ("d.x/._a.key", b"\0")]
    members += [("d.x/.DS_Store", b"\0"), ("d.x/pipe.cls", tarfile.FIFOTYPE, ""), ("d.x/a.key", b"C major")]
    assert rows(shard(tmp_path, members, packing)) == [{"key": "d.x/a", "cls": 1, ".key": b"C major"}]
    names = ["README.md", "./readme.txt", "LICENSE", "d/LICENSE.txt", "__MACOSX/._0.jpg", "_SUCCESS", "Thumbs.db"]
    names += [".ipynb_checkpoints/0-checkpoint.json", "_temporary/0/9.cls", "__meta__/a.json", ".gitattributes"]
    clutter = [(name, b"\xff") for name in names]
    members = clutter[:4] + pairs(4)[:4] + clutter[4:9] + pairs(4)[4:] + clutter[9:]
    assert rows(shard(tmp_path, members, packing, name="b")) == expected_pairs(range(4))
    scattered = pairs(4)[::2] + clutter + pairs(4)[1::2]
    assert rows(shard(tmp_path, scattered, name="c")) == expected_pairs(range(4))


def test_a_sample_may_be_named_like_a_note(tmp_path):
    members = [("license.txt", b"a"), ("license.wav", b"b"), ("license-2.txt", b"c")]
    expected = [{"key": "license", "txt": "a", "wav": b"b"}, {"key": "license-2", "txt": "c", "wav": None}]
    assert rows(shard(tmp_path, members)) == expected


@pytest.mark.parametrize("name", ["labels", "__more__/9.jpg"])
def test_a_member_of_no_sample_is_refused_unless_columns_leave_it_out(tmp_path, name):
    path = shard(tmp_path, [*pairs(2), (name, b"x")])
    with pytest.raises(dp.DataError, match=f"a.tar, member '{name}'.*columns="):
        steps(path)
    assert rows(path, columns=["key", "cls", "jpg"]) == expected_pairs(range(2))
    with pytest.raises(dp.DataError, match=r"b\.tar.*no samples"):
        steps(shard(tmp_path, [(name, b"x")], name="b"), columns=["key"])


def test_a_name_that_is_not_utf8_is_escaped(tmp_path):
    path = shard(tmp_path, [("caf\xe9.cls", b"1")], format=tarfile.GNU_FORMAT, encoding="latin-1")
    assert rows(path) == [{"key": "caf\\xe9", "cls": 1}]


def test_members_that_lie_apart_are_brought_together(tmp_path, remote):
    members = pairs(9)[::2] + pairs(9)[::-2]
    assert rows(path := shard(tmp_path, members)) == expected_pairs(range(9))
    assert rows(path, columns=["cls"]) == [{"cls": n} for n in range(9)]
    with pytest.warns(UserWarning, match="a request of its own"):
        assert rows(remote(path)) == expected_pairs(range(9))
    with pytest.raises(dp.DataError, match=r"a\.tar\.gz, member '7\.jpg': .*apart.*--sort=name"):
        steps(shard(tmp_path, members, ".gz"))


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
def test_a_folder_packed_by_tar_gives_whole_samples(tmp_path):
    for name, data in pairs(20):
        write(tmp_path / "in" / name, data)
    os.link(tmp_path / "in/3.jpg", tmp_path / "in/3.hard")
    os.symlink("4.cls", tmp_path / "in/4.soft.cls")
    subprocess.run(["tar", "-cf", tmp_path / "a.tar", "-C", tmp_path / "in", "."], check=True)
    found = {row["key"]: row for row in rows(tmp_path / "a.tar")}
    assert {key: (row["cls"], row["jpg"]) for key, row in found.items()} == {
        f"./{row['key']}": (row["cls"], row["jpg"]) for row in expected_pairs(range(20))
    }
    assert (found["./3"]["hard"], found["./4"]["soft.cls"]) == (found["./3"]["jpg"], 4)


@pytest.mark.parametrize(("target", "packing"), [("/gone.jpg", ""), ("1.jpg", ""), ("0.jpg", ".gz")])
def test_a_link_that_cannot_be_followed_is_a_bad_row(tmp_path, target, packing):
    path = shard(tmp_path, [*pairs(2)[:3], ("1.jpg", tarfile.SYMTYPE, target)], packing)
    with pytest.raises(dp.DataError, match=r"row 1, member '1\.jpg': it is a link.*--dereference"):
        steps(path)
    assert rows(path, columns=["cls"]) == [{"cls": 0}, {"cls": 1}]


@pytest.mark.parametrize("layout", ["", ".gz", "scattered"])
@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("txt", b"caf\xe9", "UTF-8"),
        ("seg.cls", b"cat", "a whole number"),
        ("seg.cls", b"9" * 20, "too large"),
        ("json", b"{'a': 1}", "JSON"),
        ("JPG", b"again", "twice"),
    ],
)
def test_a_bad_member_is_a_bad_row(tmp_path, monkeypatch, layout, name, data, message):
    monkeypatch.setattr("datapipes.formats.base.BLOCK_BYTES", 3000)  # so that a bad row lies within a block
    members = pairs(8)
    for n in (7, 4, 3, 0):
        members.insert(2 * n + 2, (f"{n}.{name}", data))
    members = members[:3] + members[4:] + members[3:4] if layout == "scattered" else members
    path = shard(tmp_path, members, layout.removeprefix("scattered"))
    with pytest.raises(dp.DataError, match=f"(?is)a.tar.*, row 0, member '0.{name}': .*{message}.*on_error"):
        steps(path)
    with pytest.warns(UserWarning, match="4 bad rows"):
        found = rows(path, on_error="skip", origin=True)
    assert found == [row | {"file": str(path), "row": row["cls"]} for row in expected_pairs([1, 2, 5, 6])]
    if "twice" not in message:  # the other faults lie in a column
        assert steps(path, columns=["key", "cls"]) == 8


def test_a_repeated_key_is_refused_with_an_option_for_each_reading(tmp_path):
    path = shard(tmp_path, [("a.txt", b"old"), ("b.txt", b"kept"), ("a.txt", b"new")])
    with pytest.raises(dp.DataError, match=r'a\.tar, member .a\.txt.*repeated_keys="last".*repeated_keys="keep"'):
        steps(path)
    assert [row["txt"] for row in rows(path, repeated_keys="last")] == ["new", "kept"]
    assert [row["txt"] for row in rows(path, repeated_keys="keep")] == ["old", "kept", "new"]


@pytest.mark.parametrize("key", ["0", "2"])
def test_one_replaced_member_is_read_with_the_option_that_its_error_names(tmp_path, key):
    path = shard(tmp_path, [*pairs(3), (f"{key}.cls", b"7")])
    with pytest.raises(dp.DataError, match='repeated_keys="last"'):
        steps(path)
    expected = [row | {"cls": 7} if row["key"] == key else row for row in expected_pairs(range(3))]
    assert rows(path, repeated_keys="last") == expected


@pytest.mark.parametrize("halves", [(pairs(3)[:3], pairs(3)[3:]), (pairs(3)[::2], pairs(3)[1::2])])
def test_a_sample_that_is_split_between_shards_is_refused(tmp_path, halves):
    paths = [shard(tmp_path, halves[0]), shard(tmp_path, halves[1], name="b")]
    with pytest.raises(dp.DataError, match=r'a\.tar has .*b\.tar has .*in one shard.*repeated_keys="keep"'):
        steps(paths)
    assert steps(paths, repeated_keys="keep") == sum(len({name[0] for name, _ in half}) for half in halves)
    assert rows(shard(tmp_path, halves[0] + halves[1], name="joined")) == expected_pairs(range(3))


def test_shards_may_each_number_their_samples_from_zero(tmp_path):
    assert rows([shard(tmp_path, pairs(1)), shard(tmp_path, pairs(2), name="b")]) == expected_pairs([0, 0, 1])


@pytest.mark.parametrize("layout", ["", ".gz", "scattered"])
@pytest.mark.parametrize(
    "keys",
    [
        ["clip.0", "clip.1", "clip.2"],
        ["intro", "talk no. 2", "outro"],
        ["v1", "v1.2", "v2"],
        ["ann.lee", "bo.kim"],
        [f"{animal}.{number}" for animal in ("cat", "dog") for number in range(60)],
        [f"{month}.{number:05}" for month in (2301, 2302) for number in range(5)],
    ],
    ids=lambda keys: keys[1],
)
@pytest.mark.long_grid
def test_keys_that_hold_dots_are_refused_with_an_option_for_each_reading(tmp_path, keys, layout):
    members = [(f"{key}.{extension}", key.encode()) for key in keys for extension in ("txt", "wav")]
    members = members[::2] + members[1::2] if layout == "scattered" else members
    path = shard(tmp_path, members, layout.removeprefix("scattered"))
    for columns in (None, ["txt"]):
        with pytest.raises(dp.DataError, match=r'a\.tar.*key_ends="last_dot".*key_ends="first_dot"'):
            steps(path, columns=columns)
    assert rows(path, key_ends="last_dot") == [{"key": key, "txt": key, "wav": key.encode()} for key in keys]
    first_parts = {key.partition(".")[0] for key in keys}
    assert steps(path, key_ends="first_dot") == len(first_parts)
    assert steps(path, columns=[keys[1].partition(".")[2] + ".txt"]) == len(first_parts)


@pytest.mark.parametrize(
    "samples",
    [
        [["left.png", "right.png"]] * 3,
        [["png", "seg.png"], ["png"], ["png"]],
        [["0.jpg", "1.jpg", "2.jpg", "3.jpg"], ["0.jpg", "1.jpg"], ["0.jpg", "1.jpg", "2.jpg"]],
        [["cls", *(f"{frame}.jpg" for frame in range(count))] for count in (150, 2, 9)],
    ],
    ids=["stereo", "optional mask", "views", "frames"],
)
def test_columns_that_hold_dots_are_read(tmp_path, samples):
    members = [[(f"{key}.{extension}", b"1") for extension in sample] for key, sample in enumerate(samples)]
    paths = [shard(tmp_path, members[0] + members[1]), shard(tmp_path, members[2], name="b")]
    found = [{name for name, value in row.items() if value is not None} for row in rows(paths)]
    assert found == [{"key", *sample} for sample in samples]


WHOLE = archive_of(pairs(3))  # a sample takes 2,560 bytes
DAMAGE = {
    "no end marker": (WHOLE[:7680], "after member '2.jpg'.*cut off.*Fetch"),
    "cut between samples": (WHOLE[:2560], "after member '0.jpg'.*cut off"),
    "cut in a header": (WHOLE[:2600], "after member '0.jpg'.*cut off"),
    "cut in a member": (WHOLE[:4200], "member '1.jpg'.*cut off"),
    "cut after a long name": (archive_of([*pairs(1), ("x" * 200 + ".cls", b"1")])[:3584], "'0.jpg'.*cut off"),
    "bad header": (WHOLE[:2560] + b"?" + WHOLE[2561:], "byte 2,560, after member '0.jpg'.*damaged.*Fetch"),
    "bad pax record": (archive_of([*pairs(1), ("é.cls", b"1")]).replace(b" path=", b"?path="), "2,560.*damaged"),
    "zeroed header": (WHOLE[:2560] + bytes(512) + WHOLE[3072:], "byte 2,560.*more data follows"),
    "concatenated": (WHOLE * 2, "byte 7,680, after member '2.jpg'.*joined with cat"),
    "unfinished download": (WHOLE[:4200] + bytes(2 << 20), "'1.jpg'.*did not finish"),
    "empty": (b"", "byte 0.*cut off"),
    "not an archive": (b"<html>" * 200, "byte 0.*no tar archive.*<html>"),
    "compressed": (gzip.compress(WHOLE), r"byte 0.*Add \.gz"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
}


@PACKINGS
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_archive_is_named_before_the_first_step(tmp_path, damage, packing):
    data, message = DAMAGE[damage]
    for columns in (None, ["key"]):
        with pytest.raises(dp.DataError, match=f"a.tar{packing}, .*{message}"):
            steps(shard(tmp_path, data, packing), columns=columns, on_error="skip")


def test_an_archive_with_no_members_adds_no_rows(tmp_path):
    assert rows([shard(tmp_path, []), shard(tmp_path, pairs(1), name="b")]) == expected_pairs([0])


def test_a_resume_notices_changed_members(tmp_path):
    def loader():
        return dp.Loader(dp.shard_files(tmp_path).batched_parse_tar().distribute_even(2))

    members = pairs(200)
    shard(tmp_path, members)
    next(iter(first := loader()))
    members[201] = "100.jpg", b"?" * 700
    shard(tmp_path, members)
    with pytest.raises(dp.DataError):
        (second := loader()).load_state_dict(first.state_dict())
        next(iter(second))


def test_large_members_are_checked_whole_locally_and_jumped_over_remotely(tmp_path, remote):
    def scan(path):
        source = source_of(path)
        return source.format.scan(source.files()[0], True, lambda _: None)

    video = bytes(3 << 20)
    first = shard(tmp_path, [("a.mp4", video), ("b.mp4", video)])
    second = shard(tmp_path, [("a.mp4", video), ("b.mp4", video[:-1] + b"?")], name="b")
    assert scan(first).spread_checksum != scan(second).spread_checksum
    assert scan(remote(first)).checksum == scan(first).checksum
    assert sum(remote.sizes) < 1 << 19


def test_a_sample_is_read_alone_and_columns_that_are_not_asked_for_weigh_nothing(tmp_path, remote):
    path = shard(tmp_path, [(name, data * 100 if "jpg" in name else data) for name, data in pairs(20)])
    pipe = dp.shard_files(remote(path)).batched_parse_tar()
    assert pipe.count_rows() == 20
    remote.sizes.clear()
    assert pipe.rows_at([13])["jpg"].tolist() == [bytes([14]) * 70_000]
    assert 70_000 < sum(remote.sizes) < 75_000
    assert source_of(path, columns=["cls"]).index().sizes.nbytes.sum() < 20 * 16


def test_the_index_does_not_grow_with_the_members(tmp_path, monkeypatch):
    monkeypatch.setattr("datapipes.formats.base.BLOCK_BYTES", 256 << 10)
    index = source_of(shard(tmp_path, [(f"{n}.json", json.dumps(n).encode()) for n in range(2000)])).index()
    assert len(pack([index.blocks, index.details])) < 500


def test_a_repeated_extension_is_a_bad_row_whichever_columns_are_read(tmp_path):
    with pytest.raises(dp.DataError, match="extension twice"):
        rows(shard(tmp_path, [("0.jpg", b"x"), ("0.jpg", b"y")]), columns=["key"])


def header_of(size, kind=tarfile.REGTYPE, name="a.bin", **records):
    info = tarfile.TarInfo(name)
    info.size = size
    info.type = kind
    info.pax_headers = records
    return info.tobuf(tarfile.PAX_FORMAT if records else tarfile.GNU_FORMAT)


SPARSE = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}
OVERSIZED = {
    "text": header_of(1 << 40, name="a.txt"),
    "bytes": header_of(1 << 40),
    "pax": header_of(1 << 30, tarfile.XHDTYPE),
    "long name": header_of(1 << 40, tarfile.GNUTYPE_LONGNAME),
    "chain of headers": header_of(0, tarfile.XHDTYPE) * 2000,
    "sparse map": header_of(512, **SPARSE) + b"999999999\n" + b"1\n" * (1 << 20),
    "long number": header_of(1 << 19, tarfile.XHDTYPE) + b"1" * (1 << 19),
    "tiny records": header_of(1 << 19, tarfile.XHDTYPE) + b"2 " * ((1 << 18) - 1) + b"x=",
    "global records": tarfile.TarInfo.create_pax_global_header({f"k{n}": "" for n in range(5000)}) + header_of(0),
    "negative size": header_of(0, name="b.bin") + header_of(-512),
    "size beyond any offset": header_of(1 << 70),
}


@pytest.mark.parametrize("url", ["{}", "tar://*::file://{}"])
@pytest.mark.parametrize("declared", OVERSIZED)
def test_a_header_that_declares_too_much_is_refused(tmp_path, declared, url):
    path = shard(tmp_path, OVERSIZED[declared] + bytes(10240), ".gz")
    with pytest.raises(dp.DataError, match=r"a\.tar\.gz"):
        dp.shard_files(url.format(path)).batched_parse_tar().count_rows()


def test_archives_joined_with_cat_are_refused_behind_a_url(tmp_path):
    path = shard(tmp_path, archive_of([("a.txt", b"a")]) + archive_of([("b.txt", b"b")]))
    with pytest.raises(dp.DataError, match="joined with cat"):
        dp.shard_files(f"tar://*::file://{path}").batched_parse_text().count_rows()


def test_a_file_that_is_named_like_a_folder_is_refused_behind_a_url(tmp_path, monkeypatch):
    monkeypatch.setenv("DATAPIPES_RETRY_SECONDS", "0")
    path = shard(tmp_path, [("a.txt/", b"a")], format=tarfile.GNU_FORMAT)
    with pytest.raises(dp.DataError, match=r"a\.txt is no file"):
        dp.shard_files(f"tar://*::file://{path}").batched_parse_text().count_rows()


@PACKINGS
@pytest.mark.parametrize("name", ["metadata.csv", "dataset_info.json", "data/metadata.jsonl", "./labels.csv"])
def test_a_description_of_the_data_set_is_no_sample(tmp_path, packing, name):
    path = shard(tmp_path, [*pairs(2)[:2], (name, b"{}"), *pairs(2)[2:]], packing)
    with pytest.raises(dp.DataError, match=rf"{name}.*columns="):
        steps(path)
    found = rows(path, columns=["key", "cls", "jpg"])
    assert found == expected_pairs(range(2))
    assert isinstance(found[0]["cls"], int)


@pytest.mark.parametrize("layout", ["", ".gz", "scattered"])
@pytest.mark.parametrize("top", ["", "./", "data/"])
def test_splits_inside_a_shard_are_read_apart(tmp_path, layout, top):
    keys = [f"{top}{split}/cats/{number}" for split in ("test", "train", "val") for number in range(3)]
    members = [(f"{key}.{extension}", key.encode()) for key in keys for extension in ("txt", "wav")]
    members = members[::2] + members[1::2] if layout == "scattered" else members
    path = shard(tmp_path, members, layout.removeprefix("scattered"))
    with pytest.raises(dp.DataError, match=rf"a\.tar.* holds the splits.*folders=\['{top}test'\]"):
        steps(path)
    assert [row["txt"] for row in rows(path, folders=[f"{top}train"])] == keys[3:6]
    assert [row["txt"] for row in rows(path, folders=[f"{top}test", f"{top}val/"])] == keys[:3] + keys[6:]


def test_a_shard_of_one_split_is_read(tmp_path):
    keys = ["train/a", "train/test/b", "train/test_tube/c", "train/d/metadata"]
    path = shard(tmp_path, [(f"{key}.json", b"1") for key in keys])
    assert [row["key"] for row in rows(path)] == keys
