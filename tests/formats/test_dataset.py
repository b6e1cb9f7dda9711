"""`from_dataset`"""

import dataclasses
import pickle
import random
from collections import Counter, namedtuple
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

import datapipes as dp
from datapipes.formats.dataset import held
from tests.formats.datasets import check_all_handles
from tests.loader.loaders import flat
from tests.support import ids_of, run


class Counting:
    def __init__(self, rows=600):
        self.rows = rows
        self.fetched = Counter()

    def __len__(self):
        return self.rows

    def __getitem__(self, number):
        self.fetched[number] += 1
        return {"id": number, "tokens": np.arange(1 + number % 13)}


def first_batch(dataset, *columns, size=3):
    batch = next(iter(dp.from_dataset(dataset, *columns).distribute_even(size)))
    return {name: values.tolist() if torch.is_tensor(values) else values for name, values in batch.items()}


@dataclasses.dataclass
class Point:
    x: int
    name: str


@pytest.mark.parametrize("make", [lambda x, name: {"x": x, "name": name}, Point, namedtuple("Pair", "x name")])
def test_each_field_is_a_column(make):
    rows = [make(number, f"p{number}") for number in range(5)]
    assert first_batch(rows) == {"x": [0, 1, 2], "name": ["p0", "p1", "p2"]}
    assert first_batch(rows, "name") == {"name": ["p0", "p1", "p2"]}
    with pytest.raises(dp.DataError, match=r"no column 'names'.*x, name"):
        first_batch(rows, ["x", "names"])


def test_batches_of_tuples_equal_those_of_torch():
    dataset = Subset(TensorDataset(torch.rand(50, 3, 4), torch.arange(50)), range(5, 45))
    pipe = dp.from_dataset(dataset, ["image", "label"]).distribute_even(8)
    for ours, (image, label) in zip(pipe, DataLoader(dataset, 8), strict=True):
        assert list(ours) == ["image", "label"] and ours["image"].equal(image) and ours["label"].equal(label)
    assert list(first_batch(dataset)) == ["item_0", "item_1"]
    with pytest.raises(dp.DataError, match=r"Subset, row 0: it has 2 member"):
        first_batch(dataset, "image")


def test_other_objects_are_one_column_which_a_map_cannot_change():
    rows = [{number} for number in range(4)]

    def grown(chunk):
        for item in chunk["item"]:
            item.add(-1)
        return {"size": list(map(len, chunk["item"]))}

    assert next(iter(dp.from_dataset(rows).vectorized_map(grown)))["size"].tolist() == [2] * 4
    assert rows == [{number} for number in range(4)]


def test_many_rows_are_fetched_at_once_as_rows_or_columns():
    class Columns(Counting):
        def __getitems__(self, numbers):
            return {"id": np.array(numbers)}

    dataset = Columns()
    assert first_batch(dataset) == {"id": [0, 1, 2]} and not dataset.fetched


def test_only_the_rank_that_delivers_a_row_fetches_it():
    dataset = Counting()
    pipe = dp.from_dataset(dataset).chunk_shuffle().distribute_even(16, rank=1, world_size=3)
    len(pipe)
    dataset.fetched.clear()
    assert Counter(flat(ids_of(pipe))) == dataset.fetched and len(dataset.fetched) == 200


def test_lengths_are_fetched_once_and_cached():
    def fetched_for_len():
        dataset = Counting()
        len(dp.from_dataset(dataset).chunk_shuffle().batch_by_budget({"tokens": 64}).distribute_even())
        return dataset.fetched

    first, second = fetched_for_len(), fetched_for_len()
    assert first - second == Counter(range(600)) and len(second) < 100


def test_the_shuffle_is_uniform_over_rows():
    pipe = dp.from_dataset(Counting(40_000), "id").chunk_shuffle().distribute_even(2000, rank=0, world_size=8)
    ids = next(iter(pipe))["id"].numpy()
    counts = np.bincount(ids // 250, minlength=160)
    assert 110 < ((counts - 12.5) ** 2 / 12.5).sum() < 210  # chi-squared, with 159 degrees of freedom


@pytest.mark.parametrize("workers", [0, 2])
def test_open_handles_work_here_and_in_forked_workers(tmp_path, workers):
    check_all_handles(tmp_path, workers, "fork")


def test_open_handles_work_in_spawned_workers(tmp_path):
    run("-m", "tests.formats.datasets", tmp_path)


def test_a_handle_that_cannot_be_opened_again_is_refused_only_in_another_process(monkeypatch):
    dataset = Counting()
    dataset.handle = (number for number in range(3))
    pickled = pickle.dumps(pipe := dp.from_dataset(dataset).distribute_even(4))
    assert ids_of(islice(pickle.loads(pickled), 1)) == ids_of(islice(pipe, 1))
    monkeypatch.setattr(held, "_alive", {})
    with pytest.raises(TypeError, match=r"Counting cannot be sent to a spawned worker.*generator.*__getstate__"):
        list(pickle.loads(pickled))


def test_a_state_knows_the_data_but_not_its_augmentation():
    class Augmented(Counting):
        shift = 0

        def __getitem__(self, number):
            return {"id": number + self.shift, "noise": random.random() < 0.03, "crop": torch.rand(2)}

    def loader(dataset, **options):
        return dp.Loader(dp.from_dataset(dataset, **options).chunk_shuffle().distribute_even(50))

    before = random.getstate()
    len(first := loader(Augmented()))
    assert random.getstate() == before
    taken = ids_of(islice(first, 5))
    for _ in range(5):
        (again := loader(Augmented())).load_state_dict(first.state_dict())
        assert sorted(flat(taken + ids_of(again))) == list(range(600))
    (shifted := Augmented()).shift = 1
    for other in loader(shifted), loader(Augmented(601)), loader(Augmented(), version=2):
        with pytest.raises(ValueError, match="state"):
            other.load_state_dict(first.state_dict())


def test_a_faulty_row_is_named():
    rows = [{"id": number} for number in range(100)]
    with pytest.raises(dp.DataError, match="list, row 50: it is None"):
        list(dp.from_dataset([*rows[:50], None, *rows[51:]]))
    rows[50] = {"id": 50, "rare": 1.5}
    with pytest.raises(dp.DataError, match=r"row 50: it has the field 'rare'.*columns="):
        list(dp.from_dataset(rows))
    batches = dp.from_dataset(rows, ["id", "rare"]).distribute_even(100)
    assert np.flatnonzero(np.array(next(iter(batches))["rare"], float) == 1.5).tolist() == [50]
    with pytest.raises(KeyError) as raised:
        list(dp.from_dataset({0: rows[0], 2: rows[2]}))
    assert "at row 1" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("given", "cure"), [("data.db", "shard_files"), ({"x": [1]}, "from_table"), (iter([1]), "__len__"), ([], "empty")]
)
def test_what_is_no_data_set_is_refused(given, cure):
    with pytest.raises((TypeError, dp.DataError), match=cure):
        dp.from_dataset(given)


def test_an_ase_database_gives_each_structure_though_its_ids_have_gaps(tmp_path):
    import ase.build
    import ase.db
    from ase.calculators.singlepoint import SinglePointCalculator

    database = ase.db.connect(tmp_path / "molecules.db")
    for number, name in enumerate(["H2O", "CH4", "NH3", "C6H6"]):
        atoms = ase.build.molecule(name)
        atoms.calc = SinglePointCalculator(atoms, energy=-number, forces=atoms.positions * 2)
        database.write(atoms, gap=number / 2)
    database.delete([2])
    rows = list(database.select())
    for dataset in database, [row.toatoms() for row in rows]:
        (batch,) = dp.from_dataset(dataset).distribute_even(3, collate=dp.collate_graphs())
        assert batch["energy"].tolist() == [0, -2, -3] and batch["ptr"].tolist() == [0, 3, 7, 19]
        for name in ("numbers", "positions", "forces"):
            assert np.array_equal(batch[name], np.concatenate([row[name] for row in rows]))
    assert first_batch(database, ["id", "gap"]) == {"id": [1, 3, 4], "gap": [0, 1, 1.5]}


class Noisy:
    def __init__(self, mean, labels):
        self.mean = mean
        self.labels = labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, number):
        return {"x": self.mean + torch.rand(2), "y": self.labels[number]}


def test_data_sets_whose_sampled_rows_are_alike_share_no_cached_result():
    for mean, rare in (0, 3), (100, 3), (100, 30):
        labels = np.zeros(1000, int)
        labels[100 : 100 + rare] = 1
        rows = dp.from_dataset(Noisy(mean, labels))
        assert rows.statistics("x")["x"].mean == pytest.approx([mean + 0.5] * 2, abs=0.1)
        assert rows.vectorized_filter(lambda chunk: chunk["y"] == 1).count_rows() == rare


def test_a_field_that_no_row_has_is_refused():
    with pytest.raises(dp.DataError, match="total_charge"):
        list(dp.from_dataset([{"id": number} for number in range(50)], ["id", "total_charge"]))


def test_an_ase_database_may_be_edited_and_a_subset_of_it_counts_rows(tmp_path):
    database = pytest.importorskip("ase.db").connect(tmp_path / "a.db")
    with database:
        for number in range(60):
            database.write(pytest.importorskip("ase").Atoms("H"), number=number, part="train")
    assert list(dp.from_dataset(database).categories("part")) == ["train"]
    database.update(3, part="valid")
    assert list(dp.from_dataset(database).categories("part")) == ["train", "valid"]
    (batch,) = dp.from_dataset(torch.utils.data.Subset(database, [59, 0, 7]), "number").distribute_even(3)
    assert batch["number"].tolist() == [59, 0, 7]


def test_a_row_of_another_class_is_named():
    rows = [namedtuple("Point", "x")(1), namedtuple("Pair", "a b")(1, 2)]
    with pytest.raises(dp.DataError, match=r"the data set list, row 1: its class is Pair, .* those of Point"):
        list(dp.from_dataset(rows))


@pytest.mark.parametrize("columns", [None, ["positions", "conformer_index", "miller_index", "rare", "rare_index"]])
def test_the_keys_of_an_ase_database_come_as_stored_however_rare_and_whatever_their_names(tmp_path, columns):
    import ase.build
    import ase.db

    with ase.db.connect(tmp_path / "molecules.db") as database:
        for number in range(40):
            rare = {"rare": 2.5, "rare_index": 1} if number == 3 else {}
            data = {"miller_index": np.array([1, 1, 0])}
            database.write(ase.build.molecule("H2O"), data=data, conformer_index=number % 2, **rare)
    batches = list(dp.from_dataset(database, columns).distribute_even(2, collate=dp.collate_graphs()))
    assert {(*batch["conformer_index"].tolist(), *batch["miller_index"].tolist()) for batch in batches} == {
        (0, 1, 1, 1, 0, 1, 1, 0)
    }
    assert [batches[1][name][1] for name in ("rare", "rare_index")] == [2.5, 1]


def test_a_rare_field_may_look_like_a_common_one():
    rows = [{"label": number} | ({"label_2": 7} if number == 1 else {}) for number in range(100)]
    assert first_batch(rows, ["label", "label_2"])["label_2"][1] == 7


def test_an_attribute_beside_a_named_tuples_fields_is_kept_though_the_first_row_lacks_it():
    class Noted(namedtuple("Noted", "x")):
        pass

    rows = [Noted(0), Noted(1)]
    rows[1].name = "b"
    assert first_batch(rows) == {"x": [0, 1], "name": [None, "b"]}
