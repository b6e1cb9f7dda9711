"""Turns a job's datapipes chain into contenders."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks.job import Batch, Contender, Conversion, Data


def ours(name: str, make_pipe: Callable[[Data], Any], *, workers: int = 0, dataloader2: bool = False) -> Contender:
    """The pipe under `dp.Loader`, or under DataLoader2 with `dp.ReadingService`."""

    def indexed_pipe(data: Data, cache: Path) -> Any:
        os.environ["DATAPIPES_CACHE"] = str(cache)
        pipe = make_pipe(data)
        len(pipe)  # Builds or loads the index.
        return pipe

    # Built anew by each command, because the code that builds it is what is being measured.
    index = Conversion("datapipes-index", indexed_pipe, reuse=False)

    def open_loader(data: Data) -> Iterable[Batch]:
        import datapipes as dp

        pipe = indexed_pipe(data, data.converted(index.name))
        if not dataloader2:
            return dp.Loader(pipe, num_workers=workers)
        from torchdata.dataloader2 import DataLoader2

        return DataLoader2(pipe, reading_service=dp.ReadingService(num_workers=workers))

    imports = ("datapipes", "torchdata.dataloader2") if dataloader2 else ("datapipes",)
    return Contender(name, open_loader, imports, index)
