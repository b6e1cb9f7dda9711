"""Train a small translation model on length buckets, and compare its speed with that on random batches.

    python examples/translation_buckets.py
    torchrun --nproc-per-node 2 examples/translation_buckets.py train.en train.de

Line n of the second file is the translation of line n of the first. Without files it makes a sample of its own.
"""

import argparse
import os
import random
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import datapipes as dp

SIDES = ("source", "target")
PAD, START, UNKNOWN, FIRST_WORD = range(4)


def make_pipes(pairs: Any, vocabularies: dict[str, pa.Array], args: argparse.Namespace) -> tuple[Any, Any]:
    """The same rows with buckets and without, in about as many steps."""
    rows = pairs.vectorized_map(partial(encode, vocabularies)).chunk_shuffle()
    bucketed = rows.bucket_by_length(
        SIDES, num_buckets=args.num_buckets, max_tokens=args.max_tokens, min_samples=args.min_samples
    ).distribute_even()
    stats = bucketed.bucket_stats()
    return bucketed, rows.distribute_even(batch_size=max(round(stats.rows / stats.steps), 2))


def split(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """All words, and the [rows + 1] edges of the rows among them."""
    lists = pc.ascii_split_whitespace(text)
    pieces = lists.flatten()
    is_word = pc.binary_length(pieces).to_numpy() > 0  # empty lines, and spaces at a line's ends, leave empty pieces
    return pieces.filter(is_word), np.append(0, is_word.cumsum())[lists.offsets.to_numpy()]


def encode(vocabularies: dict[str, pa.Array], chunk: dp.Chunk) -> dict[str, pa.Array]:
    """Text to ragged ids, with no Python work per row."""
    columns = {}
    for side, vocabulary in vocabularies.items():
        words, edges = split(chunk.arrow(side))
        ids = pc.add(pc.index_in(words, vocabulary), FIRST_WORD).fill_null(UNKNOWN)
        columns[side] = pa.LargeListArray.from_arrays(edges, ids)
    return columns


def commonest_words(pairs: Any, count: int) -> dict[str, pa.Array]:
    """Each side's vocabulary, from one pass over the chunks."""
    counts = {side: Counter() for side in SIDES}
    for chunk in pairs:
        for side in SIDES:
            words, times = split(chunk.arrow(side))[0].value_counts().flatten()
            counts[side].update(dict(zip(words.to_pylist(), times.to_pylist(), strict=True)))
    return {side: pa.array([word for word, _ in counts[side].most_common(count)], pa.string()) for side in SIDES}


class Translator(nn.Module):
    """A GRU encoder, and a GRU decoder that attends to it."""

    def __init__(self, ids: int, width: int = 64) -> None:
        super().__init__()
        self.source, self.target = nn.Embedding(ids, width), nn.Embedding(ids, width)
        self.encoder, self.decoder = nn.GRU(width, width, batch_first=True), nn.GRU(width, width, batch_first=True)
        self.head = nn.Linear(2 * width, ids)

    def forward(self, source: torch.Tensor, target: torch.Tensor, target_length: torch.Tensor) -> torch.Tensor:
        """The mean loss over the target's words and its end, which the first PAD stands for."""
        source = F.pad(source, (1, 0), value=START)  # so that an empty line leaves something to attend to
        memory, _ = self.encoder(self.source(source))  # [rows, source length + 1, width]
        states, _ = self.decoder(self.target(F.pad(target, (1, 0), value=START)))
        context = F.scaled_dot_product_attention(states, memory, memory, (source != PAD)[:, None])
        real = torch.arange(states.shape[1], device=states.device) <= target_length[:, None]
        return F.cross_entropy(self.head(torch.cat([states, context], dim=2)[real]), F.pad(target, (0, 1))[real])


def train(pipe: Any, ids: int, device: torch.device, args: argparse.Namespace) -> str:
    """Train a new model. Returns the report of its last epoch, for which the earlier ones are the warm-up."""
    torch.manual_seed(0)
    model: nn.Module = Translator(ids).to(device)
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    with dp.Loader(pipe, num_workers=args.workers) as loader:
        for _ in range(args.epochs):
            start, sums = time.perf_counter(), np.zeros(4)
            for batch in loader:
                loss = model(*(batch[name].to(device) for name in (*SIDES, "target_length")))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                real = sum(int(batch[f"{side}_length"].sum()) for side in SIDES)
                sums += len(batch["source"]), real, sum(batch[side].numel() for side in SIDES), loss.item() * real
            seconds = time.perf_counter() - start
    totals = torch.from_numpy(sums).to(device)
    if dist.is_initialized():
        dist.all_reduce(totals)
    rows, tokens, padded, losses = totals.tolist()
    return (
        f"{tokens / seconds:,.0f} tokens a second  {rows:,.0f} rows  {tokens:,.0f} tokens  "
        f"padding {1 - tokens / padded:.1%}  {len(pipe):,} steps per rank  loss {losses / tokens:.3f}"
    )


def write_sample(folder: Path) -> list[Path]:
    """A made-up language that shouts each word, and says some twice."""
    rng = random.Random(0)
    words = [first + second for first in "bdgkmnps" for second in "aeiou"]
    sources = [rng.choices(words, k=min(int(rng.lognormvariate(2.3, 0.6)) + 1, 50)) for _ in range(2000)]
    targets = [[word.upper() for word in row for _ in range(1 + word.endswith("a"))] for row in sources]
    files = [folder / f"{side}.txt" for side in SIDES]
    for file, rows in zip(files, (sources, targets), strict=True):
        file.write_text("".join(" ".join(row) + "\n" for row in rows))
    return files


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", help="the source and the target: each a UTF-8 file, a glob or a URL")
    parser.add_argument("--max-tokens", type=int, default=2048, help="per batch and rank, with padding")
    parser.add_argument("--num-buckets", type=int, default=16, help="per side")
    parser.add_argument("--min-samples", type=int, default=32, help="buckets with fewer rows are merged")
    parser.add_argument("--words", type=int, default=2000, help="the size of each side's vocabulary")
    parser.add_argument("--epochs", type=int, default=2, help="the last one is timed")
    parser.add_argument("--workers", type=int, default=0, help="per rank")
    args = parser.parse_args()
    if len(args.files) not in (0, 2):
        parser.error("give a source file and a target file, or no files.")
    if args.epochs < 1:
        parser.error("--epochs must be at least 1.")
    return args


def say(text: object) -> None:
    if not dist.is_initialized() or dist.get_rank() == 0:
        print(text, flush=True)


def main() -> None:
    args = parse_arguments()
    torch.set_num_threads(1)  # the model is small
    on_gpu = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpu else "cpu")
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
    if on_gpu:
        torch.cuda.set_device(device)

    # Each rank writes its own sample. Equal files are the same data, wherever they lie.
    with tempfile.TemporaryDirectory() as folder:
        source, target = args.files or write_sample(Path(folder))
        pairs = dp.zip_lines(source=source, target=target)
        vocabularies = commonest_words(pairs, args.words)
        ids = FIRST_WORD + max(map(len, vocabularies.values()))
        bucketed, plain = make_pipes(pairs, vocabularies, args)
        say(bucketed.bucket_stats())
        say(f"with buckets:    {train(bucketed, ids, device, args)}")
        say(f"without buckets: {train(plain, ids, device, args)}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
