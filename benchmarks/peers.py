"""The outside loaders, set up once for every job. Their settings are the fastest found on the protein job."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.job import Batch, Contender, Conversion, Data, Epochs

Row = dict[str, Any]
ReadRows = Callable[[str], Iterator[Row]]
CollateRows = Callable[[list[Row]], Batch]
CollateTable = Callable[[pa.Table], Batch]


def offline_environment(scratch: Path) -> dict[str, str]:
    """Variables that turn off telemetry and version checks, and keep the peers' caches in `scratch`."""
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "DO_NOT_TRACK": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_DATASETS_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "LITDATA_DISABLE_VERSION_CHECK": "1",
        "HF_HOME": str(scratch / "huggingface"),
        "LITDATA_CACHE_DIR": str(scratch / "litdata"),
        "DATA_OPTIMIZER_CACHE_FOLDER": str(scratch / "litdata-chunks"),
        "DATA_OPTIMIZER_DATA_CACHE_FOLDER": str(scratch / "litdata-data"),
    }


def hugging_face_streaming(builder: str, collate: CollateTable, batch_size: int) -> Contender:
    def open_loader(data: Data) -> Iterable[Batch]:
        import datasets

        stream = datasets.load_dataset(builder, data_files=data.files, split="train", streaming=True)
        shuffled = stream.with_format("arrow").shuffle(seed=0, buffer_size=10_000)

        def batches(epoch: int) -> Iterator[Batch]:
            shuffled.set_epoch(epoch)
            return map(collate, shuffled.iter(batch_size))

        return Epochs(batches)

    return Contender("hf-streaming", open_loader, ("torch", "datasets"), outside=True)


def hugging_face_map(builder: str, collate: CollateTable, batch_size: int) -> Contender:
    def load(data: Data, folder: Path) -> Any:
        import datasets

        return datasets.load_dataset(builder, data_files=data.files, split="train", cache_dir=str(folder))

    conversion = Conversion("hf-arrow", load)

    def open_loader(data: Data) -> Iterable[Batch]:
        dataset = load(data, data.converted(conversion.name)).with_format("arrow")

        def batches(epoch: int) -> Iterator[Batch]:
            order = np.random.default_rng(epoch).permutation(len(dataset))
            for start in range(0, len(order), batch_size):
                yield collate(dataset[order[start : start + batch_size].tolist()])

        return Epochs(batches)

    return Contender("hf-map", open_loader, ("torch", "datasets"), conversion, outside=True)


def litdata(read_rows: ReadRows, collate: CollateRows, batch_size: int) -> Contender:
    def write(data: Data, folder: Path) -> None:
        from litdata import optimize

        optimize(read_rows, data.files, str(folder), chunk_bytes="64MB", verbose=False)

    conversion = Conversion("litdata", write)

    def open_loader(data: Data) -> Iterable[Batch]:
        from litdata import StreamingDataLoader, StreamingDataset

        folder = str(data.converted(conversion.name))
        dataset = StreamingDataset(folder, shuffle=True, drop_last=False, batch_decode="all")
        return StreamingDataLoader(dataset, batch_size=batch_size, collate_fn=collate)

    return Contender("litdata", open_loader, ("litdata",), conversion, outside=True)


def mosaic(read_rows: ReadRows, encodings: dict[str, str], collate: CollateRows, batch_size: int) -> Contender:
    def write(data: Data, folder: Path) -> None:
        from benchmarks.mosaic import MDSWriter

        with MDSWriter(out=str(folder), columns=encodings) as writer:
            for file in data.files:
                for row in read_rows(file):
                    writer.write(row)

    conversion = Conversion("mosaic", write)

    def open_loader(data: Data) -> Iterable[Batch]:
        from torch.utils.data import DataLoader

        from benchmarks.mosaic import LocalDataset

        # On local files this is several times faster than iterating over its StreamingDataset.
        dataset = LocalDataset(str(data.converted(conversion.name)))
        return DataLoader(dataset, batch_size=batch_size, shuffle=True, collate_fn=collate)

    return Contender("mosaic", open_loader, ("benchmarks.mosaic",), conversion, outside=True)
