"""A user's script with lambdas, whose workers are spawned. It runs as rank 1 of 2, by torchrun's variables."""

import os
import sys
from functools import partial

import datapipes as dp
from tests.loader.loaders import available, indexed, open_loader, played
from tests.support import ids_of
from tests.warm import warm_spawn

if __name__ == "__main__":
    expected = played(partial(indexed, sys.argv[1]), ranks=2, workers=2)[1]
    os.environ.update(RANK="1", WORLD_SIZE="2")
    rows = dp.shard_files(sys.argv[1]).batched_parse_csv().vectorized_map(lambda chunk: {"next": chunk["id"] + 1})
    for name in filter(available, ["Loader-2", "DataLoader-persistent", "DataLoader2-multiprocessing"]):
        pipe = rows.chunk_shuffle().distribute_even(16)
        if name == "Loader-2":
            pipe = pipe.map(lambda batch: {"id": batch["next"] - 1})
        with warm_spawn(), open_loader(name, pipe, "spawn") as loader:
            assert [ids_of(loader), ids_of(loader)] == expected, name
