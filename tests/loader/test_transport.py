"""What a worker writes to a slot of shared memory is what the main process reads."""

import multiprocessing
import os
from contextlib import closing

import numpy as np
import pytest
import torch

from datapipes.loader.transport import Slot

pytestmark = pytest.mark.timeout(60)
SMALL, LARGE = 5, 50_000  # small arrays go inside the pickle, large ones beside it


@pytest.fixture(params=["memfd", "temporary file"])
def slot(request, monkeypatch):
    if request.param == "temporary file":  # as on macOS
        monkeypatch.delattr(os, "memfd_create", raising=False)
    with closing(Slot()) as slot:
        yield slot


def carried(slot, value):
    return slot.read(slot.write(value))


def numbers(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(0, 100, shape))


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_plain_values_come_back(slot):
    for value in (None, [], "naïve", b"\0" * LARGE, {"rows": [1, 2.5, ("a", None)]}):
        assert carried(slot, value) == value


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (SMALL,), (LARGE // 100, 25, 4)], ids=str)
def test_tensors_keep_their_dtype_shape_and_values(slot, shape):
    integers = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64]
    for dtype in [*integers, torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]:
        tensor = numbers(*shape).to(dtype)
        assert_same(carried(slot, tensor), tensor)


def test_arrays_of_odd_sizes_come_back_aligned_and_writable(slot):
    arrays = [numbers(LARGE + extra, seed=extra).numpy().astype(dtype) for extra, dtype in enumerate("bBdhq", 1)]
    arrays.append(np.asfortranarray(numbers(300, 200).numpy()))
    for found, array in zip(carried(slot, arrays), arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)
        assert found.flags.aligned and found.flags.writeable


def test_tensors_that_numpy_cannot_hold_keep_their_kind(slot):
    dense = numbers(4, 4).float()
    kinds = [dense.clone().requires_grad_(), torch.nn.Parameter(dense), dense.to_sparse(), (dense * 1j).conj()]
    for found, tensor in zip(carried(slot, kinds), kinds, strict=True):
        assert (type(found), found.requires_grad) == (type(tensor), tensor.requires_grad)
        assert_same(found, tensor)


def test_a_view_travels_without_its_parent(slot):
    parent = numbers(500, 500)
    for view in (parent[7], parent[:, 7], parent[10:20], parent[::50, ::50].T, parent[3, 4]):
        size = slot.write(view)
        assert size < view.nbytes + 1000
        assert_same(slot.read(size), view)


def test_a_class_that_cannot_be_imported_travels_by_value(slot):
    class Graph:
        def __init__(self, nodes):
            self.nodes = nodes

        def size(self):
            return len(self.nodes)

    before, graph, double = carried(slot, [numbers(LARGE), Graph(numbers(LARGE, seed=1)), lambda x: 2 * x])
    assert_same([before, graph.nodes], [numbers(LARGE), numbers(LARGE, seed=1)])
    assert (graph.size(), double(4)) == (LARGE, 8)


def test_copies_stay_valid_while_the_slot_grows_is_used_again_and_closes():
    tensors = [numbers(size, seed=size) for size in (SMALL, LARGE, 600, LARGE + 1, 8 * LARGE, 0, LARGE - 1)]
    with closing(Slot()) as slot:
        held = [carried(slot, tensor) for tensor in tensors]
    assert_same(held, tensors)


def test_editing_a_copy_changes_neither_the_slot_nor_the_original(slot):
    size = slot.write(tensor := numbers(LARGE))
    slot.read(size).zero_()
    assert_same([slot.read(size), tensor], [numbers(LARGE)] * 2)


def test_the_reader_follows_when_another_process_grows_the_slot(slot):
    def work():
        while size := theirs.recv():
            theirs.send(slot.write({"id": numbers(size, seed=size)}))

    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    (worker := context.Process(target=work, daemon=True)).start()
    theirs.close()
    try:
        for size in (SMALL, LARGE, SMALL, 8 * LARGE):
            ours.send(size)
            assert_same(slot.read(ours.recv()), {"id": numbers(size, seed=size)})
    finally:
        worker.kill()
        worker.join()


def test_a_tensor_keeps_the_order_of_its_axes_in_memory(slot):
    images = numbers(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    arrived = carried(slot, images)
    assert arrived.equal(images) and arrived.stride() == images.stride()
