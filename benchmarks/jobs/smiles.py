"""The protein job on short rows: about 45 random letters from the SMILES alphabet."""

from functools import partial
from typing import Any

from benchmarks.job import Data, Job
from benchmarks.jobs import proteins
from benchmarks.ours import ours

ALPHABET = "CNOSPFIBHclnors()[]=#@+-/\\123456"


def our_pipe(data: Data) -> Any:
    rows = proteins.encoded(proteins.parsed(data), alphabet=ALPHABET)
    return rows.chunk_shuffle(seed=0).distribute_even(batch_size=proteins.BATCH_SIZE)


JOB = Job(
    rows=150_000,
    make=partial(proteins.make, proteins.write_csv, "csv", alphabet=ALPHABET, log_length=(3.75, 0.3)),
    file_of=proteins.file_of,
    contenders=(*proteins.csv_peers(ALPHABET), ours("ours", our_pipe), ours("ours-2w", our_pipe, workers=2)),
)
