"""How many files a batch draws on, against a perfect shuffle."""

from collections import Counter

import numpy as np


class FileMix:
    """Watches the batches of one epoch."""

    def __init__(self) -> None:
        self._rows_by_file: Counter[int] = Counter()
        self._batches_by_size: Counter[int] = Counter()
        self._distinct = 0

    def add(self, file_of_row: np.ndarray) -> None:
        files, rows = np.unique(file_of_row, return_counts=True)
        self._rows_by_file.update(dict(zip(files.tolist(), rows.tolist(), strict=True)))
        self._batches_by_size[len(file_of_row)] += 1
        self._distinct += len(files)

    def summary(self) -> dict[str, float]:
        """Mean files per batch: as seen, and as a perfect shuffle would give for the same batch sizes."""
        rows = np.array(list(self._rows_by_file.values()))
        perfect = sum(count * expected_files(rows, size) for size, count in self._batches_by_size.items())
        batches = self._batches_by_size.total()
        return {"seen": self._distinct / batches, "perfect": perfect / batches}


def expected_files(rows_by_file: np.ndarray, batch_size: int) -> float:
    """The expected number of files among `batch_size` rows drawn without replacement."""
    rows_left = rows_by_file.sum() - np.arange(batch_size)  # (batch_size,)
    missed = np.clip(1 - rows_by_file[:, None] / rows_left, 0, None).prod(axis=1)  # (files,)
    return float((1 - missed).sum())
