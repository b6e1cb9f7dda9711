"""Train with Accelerate on CSV files that have a `sequence` and an integer `label`.

    torchrun --nproc-per-node 2 examples/accelerate_proteins.py "proteins/*.csv" --classes 7 --cpu

Add --resume with a folder from checkpoints/ to go on from the batch after it.
"""

import argparse
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import nn
from tqdm import tqdm

import datapipes as dp

ALPHABET = "ACDEFGHIKLMNPQRSTVWY"


def make_loader(files: str, workers: int = 2) -> dp.Loader:
    rows = dp.shard_files(files).batched_parse_csv(types={"sequence": str})
    rows = rows.vectorized_map(dp.encode_chars("sequence", ALPHABET)).chunk_shuffle(seed=0)
    return dp.Loader(rows.distribute_even(batch_size=64), num_workers=workers)


def loss_of(model: nn.Module, batch: dict[str, Any]) -> torch.Tensor:
    return F.cross_entropy(model(batch["sequence"]), batch["label"])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", help="a CSV file, a folder, or a glob in quotes")
    parser.add_argument("--classes", type=int, required=True, help="labels count from 0 to one below this")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--checkpoints", default="checkpoints", metavar="FOLDER")
    parser.add_argument("--checkpoint-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--resume", metavar="FOLDER")
    args = parser.parse_args(argv)

    accelerator = Accelerator(cpu=args.cpu)
    model = nn.Sequential(nn.EmbeddingBag(len(ALPHABET) + 2, 32, padding_idx=0), nn.Linear(32, args.classes))
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=1e-2))
    with make_loader(args.files) as loader:
        accelerator.register_for_checkpointing(loader)
        if args.resume:
            accelerator.load_state(args.resume)
        while (state := loader.state_dict())["epoch"] < args.epochs:
            epoch, done = state["epoch"], sum(steps for *_, steps in state["legs"])
            bar = tqdm(loader, f"Epoch {epoch}", initial=done, disable=not accelerator.is_main_process)
            for step, batch in enumerate(bar, epoch * len(loader) + done + 1):
                accelerator.backward(loss_of(model, send_to_device(batch, accelerator.device)))
                optimizer.step()
                optimizer.zero_grad()
                if step % args.checkpoint_every == 0:
                    accelerator.save_state(f"{args.checkpoints}/step={step}")
    accelerator.wait_for_everyone()


if __name__ == "__main__":
    main()
