"""Train with Lightning on CSV files that have a `sequence` and an integer `label`.

    python examples/lightning_proteins.py "proteins/*.csv" --classes 7 --devices 2

Add --resume with a file from checkpoints/ to go on from the batch after it.
"""

import argparse
from typing import Any

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from torch import nn

import datapipes as dp

ALPHABET = "ACDEFGHIKLMNPQRSTVWY"


def make_loader(files: str, workers: int = 2) -> dp.Loader:
    rows = dp.shard_files(files).batched_parse_csv(types={"sequence": str})
    rows = rows.vectorized_map(dp.encode_chars("sequence", ALPHABET)).chunk_shuffle(seed=0)
    return dp.Loader(rows.distribute_even(batch_size=64), num_workers=workers)


class Classifier(L.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.EmbeddingBag(len(ALPHABET) + 2, 32, padding_idx=0), nn.Linear(32, classes))

    def training_step(self, batch: dict[str, Any]) -> torch.Tensor:
        loss = F.cross_entropy(self.layers(batch["sequence"]), batch["label"])
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-2)


class ProgressBar(TQDMProgressBar):
    """Lightning's own bar has no total in an epoch that was resumed, whatever the loader."""

    def on_train_start(self, trainer: L.Trainer, *_: Any) -> None:
        super().on_train_start()
        self.on_train_epoch_start(trainer)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", help="a CSV file, a folder, or a glob in quotes")
    parser.add_argument("--classes", type=int, required=True, help="labels count from 0 to one below this")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--accelerator", default="auto")
    parser.add_argument("--checkpoints", default="checkpoints", metavar="FOLDER")
    parser.add_argument("--checkpoint-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--resume", metavar="FILE")
    args = parser.parse_args(argv)

    saver = ModelCheckpoint(args.checkpoints, "{step}", every_n_train_steps=args.checkpoint_every, save_top_k=-1)
    callbacks = [saver, ProgressBar()]
    trainer = L.Trainer(
        accelerator=args.accelerator, devices=args.devices, max_epochs=args.epochs, callbacks=callbacks, logger=False
    )
    with make_loader(args.files) as loader:
        trainer.fit(Classifier(args.classes), loader, ckpt_path=args.resume)


if __name__ == "__main__":
    main()
