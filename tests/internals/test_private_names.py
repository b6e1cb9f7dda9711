"""Each private name of another library still gives what we take from it, and only two folders use any."""

import ast
from functools import lru_cache
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from datapipes.integrations import accelerate
from datapipes.integrations.lightning.loops import calling_loop
from datapipes.integrations.torch_loaders.caller import calling_loader, dataloader2_worker
from datapipes.internals import lightning
from datapipes.internals import torch as of_torch
from datapipes.internals.functools import held_results
from tests.support import ROOT, syntax_tree


class Asking(IterDataPipe):
    """Notes what a function gives when a loader seeds this pipe, and gives it as its item."""

    def __init__(self, function):
        self.function, self.noted = function, []

    def set_seed(self, seed):
        self.noted.append(self.function())
        return self

    def __iter__(self):
        yield self.function()

    def __len__(self):
        self.noted.append(self.function())
        return 1


def test_no_other_part_uses_a_name_that_is_private_to_another_library():
    paths = [path for path in (ROOT / "datapipes").rglob("*.py") if not {"internals", "integrations"} & {*path.parts}]
    nodes = [node for path in paths for node in ast.walk(syntax_tree(path.read_text("utf-8")))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    ours = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    ours |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    ours |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    used = {node.attr for node in attributes}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and not node.module.startswith("datapipes"):
            used |= {*node.module.split("."), *(alias.name for alias in node.names)}
    private = {name for name in used - ours if name == "f_locals" or (name[0] == "_" and name[-2:] != "__")}
    assert {"_exit"} <= private <= {"_exit", "_asdict", "_replace"}  # documented, of `os` and of named tuples


def test_the_default_store_is_the_one_that_the_group_was_given():
    dist.init_process_group("gloo", store=(store := dist.HashStore()), rank=0, world_size=1)
    try:
        keys = store.num_keys()
        of_torch.default_store().set("ours", "1")
        assert store.num_keys() == keys + 1
    finally:
        dist.destroy_process_group()


def test_a_group_that_was_destroyed_leaves_a_trace():
    assert not of_torch.has_had_group()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.destroy_process_group()
    assert of_torch.has_had_group()


def worker_info_outside_and_inside():
    with of_torch.outside_of_worker():
        outside = get_worker_info()
    return outside is None, get_worker_info() is None


def test_a_worker_can_hide_that_it_is_one():
    loader = DataLoader(Asking(worker_info_outside_and_inside), batch_size=None, num_workers=1, timeout=60)
    assert list(loader) == [[True, False]]


def test_a_datapipe_counts_its_items():
    items = iter(pipe := IterableWrapper(range(5)))
    assert (next(items), next(items), of_torch.items_yielded(pipe)) == (0, 1, 2)


def caller():
    found = calling_loader()
    return found.dataloader is not None, found.workers, found.resets, found.fresh


def test_a_dataloader_shows_its_workers_and_when_it_resets_them():
    loader = DataLoader(pipe := Asking(caller), batch_size=None, num_workers=1, persistent_workers=True)
    list(loader), list(loader)
    assert [noted for noted in pipe.noted if noted[2]] == [(True, 1, True, True), (True, 1, True, False)]
    assert caller() == (False, 0, False, False)


def worker_of_dataloader2():
    found = dataloader2_worker()
    return found and (found[0], isinstance(found[1], IterDataPipe))


def test_a_worker_of_dataloader2_shows_its_number_and_its_pipe():
    module = pytest.importorskip("torchdata.dataloader2")
    service = module.MultiProcessingReadingService(2)
    with module.DataLoader2(Asking(worker_of_dataloader2), reading_service=service) as loader:
        assert sorted(loader) == [(0, True), (1, True)]
    unsharded = module.DataLoader2(dp.from_table({"id": [1, 2]}), reading_service=service)
    with unsharded, pytest.raises(ValueError, match="Every worker of this loader would give all the rows"):
        list(unsharded)


def test_accelerates_wrappers_show_on_the_stack_and_its_mark_can_be_removed():
    module = pytest.importorskip("accelerate")
    from accelerate.data_loader import DataLoaderShard, IterableDatasetShard

    assert list(DataLoaderShard(Asking(accelerate.in_prepared_loader), batch_size=None)) == [True]
    assert next(iter(IterableDatasetShard(Asking(accelerate.in_sharding_wrapper), num_processes=2)))
    before = set(vars(model := torch.nn.Linear(1, 1)))
    module.Accelerator(cpu=True).prepare_model(model, evaluation_mode=True)
    accelerate.mark_unprepared(model)
    assert set(vars(model)) == before


def test_lightning_shows_its_ranks_and_which_loop_asks_for_a_length(monkeypatch):
    module = pytest.importorskip("lightning")
    quiet = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}

    class Model(module.LightningModule):
        def training_step(self, batch): ...
        def validation_step(self, batch): ...
        def configure_optimizers(self): ...

    trainer = module.Trainer(max_epochs=1, **quiet)
    pipes = [Asking(lambda: calling_loop("setup_data")) for _ in range(2)]
    trainer.fit(Model(), *pipes)
    assert (trainer.fit_loop, True) in pipes[0].noted
    assert (trainer.fit_loop.epoch_loop.val_loop, False) in pipes[1].noted
    assert not any(lightning.planned_ranks() for _ in range(3))  # which must not be remembered
    for owner in (module.Trainer(devices=3, **quiet), module.Fabric(accelerator="cpu", devices=2)):
        size = owner.strategy.world_size
        assert (0, size) in lightning.planned_ranks()
        owner.strategy._launcher = SimpleNamespace()  # or later tests would run as one of its ranks
    assert not lightning.planned_ranks()


@pytest.mark.parametrize("size", [None, 8])
def test_a_memoized_function_shows_its_results(size):
    table = lru_cache(size)(lambda *arguments, **options: {"of": [*arguments, *options.values()]})
    results = [table(), table("a"), table(1, key=2)]
    assert list(held_results(table).values()) == results
