"""Train a model of protein letters with FSDP2 and tensor parallelism, and resume it on another mesh.

torchrun --nproc-per-node 4 examples/mesh_proteins.py "proteins/*.csv" --tp 2 --steps 100
torchrun --nproc-per-node 3 examples/mesh_proteins.py "proteins/*.csv" --tp 1 --steps 200

The files need the columns `id` and `sequence`. FSDP2 needs torch 2.6.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import datapipes as dp

ALPHABET = "ACDEFGHIKLMNPQRSTVWYXBZUO"
WIDTH = 48


class NextLetter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(ALPHABET) + 2, WIDTH)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, len(ALPHABET) + 2)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(ids[:, :-1])
        logits = self.head(hidden + self.down(self.up(hidden).relu()))
        return nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten().long(), ignore_index=0)


def sharded_model(mesh: DeviceMesh) -> nn.Module:
    torch.manual_seed(0)
    model = NextLetter().to(mesh.device_type)
    parallelize_module(model, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    fully_shard(model, mesh=mesh["dp"])
    return model


def checkpoint_of(model: nn.Module, optimizer: torch.optim.Optimizer, loader: dp.Loader, step: int) -> dict[str, Any]:
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "loader": loader, "step": step}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files")
    parser.add_argument("--tp", type=int, default=1, help="ranks that share one replica of the model")
    parser.add_argument("--steps", type=int, default=100, help="in all, with those of the checkpoint")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--checkpoint", type=Path, default=Path("mesh-checkpoint"))
    parser.add_argument("--record", type=Path, help="a folder for each rank's losses and row ids")
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    dist.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")
    mesh = init_device_mesh(device, (dist.get_world_size() // args.tp, args.tp), mesh_dim_names=("dp", "tp"))
    model = sharded_model(mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, foreach=False)

    vocabulary = {letter: number for number, letter in enumerate(ALPHABET, 2)}
    rows = dp.shard_files(args.files).batched_parse_csv(["id", "sequence"])
    rows = rows.vectorized_map(dp.encode_chars("sequence", vocabulary, bos=1)).chunk_shuffle()
    pipe = rows.bucket_by_length("sequence", batch_size=args.batch_size).distribute_even(group=mesh["dp"])

    with dp.Loader(pipe, device=device) as loader:
        saved = checkpoint_of(model, optimizer, loader, 0)
        if args.checkpoint.exists():
            dcp.load(saved, checkpoint_id=args.checkpoint)
            set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])

        log = []
        for batch in loader.steps(args.steps - saved["step"]):
            loss = model(batch["sequence"])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            log.append({"loss": loss.item(), "ids": batch["id"].tolist()})
        dcp.save(checkpoint_of(model, optimizer, loader, args.steps), checkpoint_id=args.checkpoint)

    if args.record:
        args.record.mkdir(exist_ok=True)
        (args.record / f"rank-{dist.get_rank()}.json").write_text(json.dumps(log))
    if dist.get_rank() == 0:
        print(loader.stats())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
