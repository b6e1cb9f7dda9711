"""Turn text files into shuffled, padded batches of BERT's token ids.

    pip install "tokenizers>=1"
    python examples/tokenize_text.py
    python examples/tokenize_text.py "corpus/*.txt" --workers 2

Each line is a row. Without files it makes a sample of its own. The first run downloads the tokenizer.
"""

import argparse
import random
import tempfile
import time
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import CompiledTokenizer, Tokenizer

import datapipes as dp

MODEL = "google-bert/bert-base-uncased"


def make_pipe(files: list[str], tokenizer: CompiledTokenizer, batch_size: int) -> Any:
    rows = dp.shard_files(files).batched_parse_text().vectorized_map(partial(tokenize, tokenizer), drop=["text"])
    return rows.chunk_shuffle(seed=0).distribute_even(batch_size=batch_size)


def tokenize(tokenizer: CompiledTokenizer, chunk: dp.Chunk) -> dict[str, pa.Array]:
    """One tokenizer call for thousands of rows. They stay ragged, and each batch is padded with 0, BERT's [PAD]."""
    rows = [encoding.ids for encoding in tokenizer.encode_batch(chunk["text"].tolist())]
    edges = np.cumsum([0, *map(len, rows)])
    ids = np.fromiter(chain.from_iterable(rows), np.int32, edges[-1])
    return {"input_ids": pa.LargeListArray.from_arrays(edges, ids)}


def write_sample(folder: str) -> list[str]:
    rng = random.Random(0)
    words = ["the", "a", "loader", "model", "reads", "shuffles", "tokenizes", "every", "long", "sentence", "quickly"]
    file = Path(folder) / "sample.txt"
    file.write_text("".join(" ".join(rng.choices(words, k=rng.randint(3, 30))) + ".\n" for _ in range(20_000)))
    return [str(file)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", help="text files, folders or globs")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--workers", type=int, default=0)
    args = parser.parse_args()

    tokenizer = Tokenizer.from_pretrained(MODEL).compile()
    with tempfile.TemporaryDirectory() as folder:
        pipe = make_pipe(args.files or write_sample(folder), tokenizer, args.batch_size)
        with dp.Loader(pipe, num_workers=args.workers) as loader:
            start, rows, tokens = time.perf_counter(), 0, 0
            for batch in loader:
                ids, lengths = batch["input_ids"], batch["input_ids_length"]  # [rows, longest row], [rows]
                if rows == 0:
                    print("first row:", *tokenizer.decode_tokens(ids[0, : lengths[0]].tolist()))
                rows += len(ids)
                tokens += int(lengths.sum())
            print(f"{rows:,} rows  {tokens:,} tokens  {tokens / (time.perf_counter() - start):,.0f} tokens a second")


if __name__ == "__main__":
    main()
