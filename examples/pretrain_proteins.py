"""Pretrain a tiny masked language model on proteins, with ESM's ids, in batches that are filled to a budget of tokens.

    python examples/pretrain_proteins.py
    torchrun --nproc-per-node 2 examples/pretrain_proteins.py "uniref/*.fasta" --valid valid.fasta
    python examples/pretrain_proteins.py "uniref/*.csv" --cluster uniref50

The files may have any format, and need a column of sequences. With --cluster, a tenth of the clusters is held out, and
an epoch has one protein of each other cluster. Without files it makes a sample of its own.
"""

import argparse
import os
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import datapipes as dp

LETTERS = "LAGVSERTIDPKQNFYMHWC"
IDS = {letter: number for number, letter in enumerate(LETTERS, 4)}
BOS, EOS, UNKNOWN, MASK = 0, 2, 3, 32


def make_pipe(files: str, args: argparse.Namespace, training: bool) -> Any:
    """All the data code. Validation gets the same windows and masks in each epoch, on any number of ranks."""
    encode = dp.encode_chars(args.sequence, IDS, into="tokens", bos=BOS, eos=EOS, unknown=UNKNOWN)
    mask = dp.mask_tokens("tokens", mask=MASK, random_ids=IDS.values())
    rows = dp.shard_files(files).batched_parse([args.sequence, *filter(None, [args.cluster])])
    if args.cluster:
        train, valid = rows.split_rows([0.9, 0.1], by=args.cluster)
        rows = train.sample_rows(one_per=args.cluster) if training else valid
    return (
        rows.vectorized_map(dp.random_crop(args.sequence, args.crop), same_each_epoch=not training)
        .vectorized_map(encode, drop=[args.sequence])
        .chunk_shuffle(seed=args.seed)
        .batch_by_budget({"tokens": args.tokens})
        .vectorized_map(mask, same_each_epoch=not training)
        .distribute_even(collate=dp.collate_flat())
    )


class Model(nn.Module):
    """Each layer mixes a residue with its neighbours in the same protein. FlashAttention takes the same offsets."""

    def __init__(self, width: int = 48, reach: int = 3, layers: int = 2) -> None:
        super().__init__()
        self.reach, self.embed = reach, nn.Embedding(MASK + 1, width)
        self.layers = nn.ModuleList(nn.Linear((2 * reach + 1) * width, width) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, MASK + 1))

    def forward(self, tokens: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        protein = torch.repeat_interleave(offsets.diff())[:, None] + 1
        same, residues = self.neighbours(protein) == protein[:, :, None], self.embed(tokens)
        for layer in self.layers:
            residues = residues + F.gelu(layer((self.neighbours(residues) * same).flatten(1)))
        return self.head(residues)

    def neighbours(self, values: torch.Tensor) -> torch.Tensor:
        """[tokens, n] to [tokens, n, 2 * reach + 1]"""
        return F.pad(values, (0, 0, self.reach, self.reach)).unfold(0, 2 * self.reach + 1, 1)


def run_epoch(model: nn.Module, loader: dp.Loader, device: torch.device, optimizer: Any = None) -> str:
    totals = torch.zeros(3, dtype=torch.float64, device=device)  # of losses, labels and tokens
    for batch in loader:
        tokens, offsets, labels = (batch[name].to(device) for name in ("tokens", "tokens_offsets", "labels"))
        with torch.set_grad_enabled(optimizer is not None):
            loss, chosen = F.cross_entropy(model(tokens, offsets), labels, reduction="sum"), (labels != -100).sum()
        if optimizer is not None:
            optimizer.zero_grad()
            (loss / chosen.clamp(min=1)).backward()
            optimizer.step()
        totals += torch.stack([loss.detach(), chosen, offsets[-1]])
    if dist.is_initialized():
        dist.all_reduce(totals)
    losses, chosen, tokens = totals.tolist()
    return f"loss {losses / chosen:.4f} on {chosen:,.0f} of {tokens:,.0f} tokens"


def write_samples(folder: Path) -> tuple[str, str]:
    """Made-up proteins, which are chains of a few motifs."""
    rng = random.Random(0)
    motifs = ["".join(rng.choices(LETTERS, k=8)) for _ in range(12)]
    for name, count in (("train", 1200), ("valid", 100)):
        proteins = ("".join(rng.choices(motifs, k=rng.randint(3, 40))) for _ in range(count))
        (folder / f"{name}.fasta").write_text("".join(f">{n}\n{each}\n" for n, each in enumerate(proteins)))
    return str(folder / "train.fasta"), str(folder / "valid.fasta")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="?", help="a file, a folder, or a glob in quotes")
    held_out = parser.add_mutually_exclusive_group()
    held_out.add_argument("--cluster", help="the column of clusters, to split and to sample by")
    held_out.add_argument("--valid", help="the files to evaluate on (default: the training files)")
    parser.add_argument("--sequence", default="sequence", help="the column of sequences")
    parser.add_argument("--crop", type=int, default=254, help="the most residues of a protein")
    parser.add_argument("--tokens", type=int, default=4096, help="the most in a batch, per rank")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--workers", type=int, default=0, help="per rank")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def run(args: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(args.seed)
    model = Model().to(device)
    parallel = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    with tempfile.TemporaryDirectory() as folder:
        files, valid = (args.files, args.files) if args.files else write_samples(Path(folder))
        with (
            dp.Loader(make_pipe(files, args, training=True), args.workers) as training,
            dp.Loader(make_pipe(args.valid or valid, args, training=False), args.workers) as validation,
        ):
            for epoch in range(args.epochs):
                reports = run_epoch(parallel, training, device, optimizer), run_epoch(model, validation, device)
                if not dist.is_initialized() or dist.get_rank() == 0:
                    print(f"epoch {epoch}: training {reports[0]}, validation {reports[1]}", flush=True)


def main() -> None:
    args, device = parse_arguments(), torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1)):
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    run(args, device)  # frees DDP first: if it outlives a Gloo process group, the exit can hang
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
