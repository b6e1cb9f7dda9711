"""Play every rank of a job in one process."""

from tests.support import ids_of


def play(pipe, world_size, batch_size, epoch=0, **options):
    """[ranks][steps] batches."""
    sinks = [pipe.distribute_even(batch_size, rank=r, world_size=world_size, **options) for r in range(world_size)]
    for sink in sinks:
        sink.set_epoch(epoch)
    return [list(iter(sink)) for sink in sinks]


def all_ids(ranks):
    return [row for batches in ranks for ids in ids_of(batches) for row in ids]


def assert_even(ranks, rows, batch_size, uneven="exact"):
    step, ids = len(ranks) * batch_size, all_ids(ranks)
    steps = rows // step if uneven == "drop" else -(-rows // step)
    assert {len(batches) for batches in ranks} == {steps}
    assert len(ids) == len(set(ids)) == (steps * step if uneven == "drop" else rows)
    assert set(ids) <= set(range(rows))
    for batches in ranks:
        sizes = [len(batch["id"]) for batch in batches]
        assert set(sizes[:-2] if uneven == "exact" else sizes) <= {batch_size}
        assert all(0 < size <= batch_size for size in sizes)
        assert all(("row_mask" in batch) == (uneven == "pad") for batch in batches)
