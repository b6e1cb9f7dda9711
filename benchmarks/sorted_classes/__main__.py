"""Train for one epoch on data that is sorted by class, in the order that each layout and loader gives."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.figures import Figure, program, show
from benchmarks.peers import offline_environment
from benchmarks.report import table
from benchmarks.sorted_classes import layouts
from benchmarks.sorted_classes.layouts import GZIP, PLAIN, STORE, ZSTD, Epoch
from benchmarks.sorted_classes.task import ROWS, Task

PERFECT = "perfect shuffle"
POOR = 0.1  # a loss of accuracy that calls for a warning


@dataclass
class Outcome:
    """One value a seed."""

    classes: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    warned: list[bool | None] = field(default_factory=list)

    def cells(self) -> list[str]:
        spread = f"{min(self.accuracy):.3f} to {max(self.accuracy):.3f}"
        warned = "" if None in self.warned else "yes" if all(self.warned) else "at times" if any(self.warned) else "no"
        return [f"{mean(self.classes):.1f}", f"{mean(self.accuracy):.3f}", spread, warned]


def epochs(root: Path, seeds: int, peers_python: str | None) -> Iterator[tuple[str, Epoch]]:
    layouts.write_files(root)
    for seed in range(seeds):
        yield PERFECT, Epoch(np.random.default_rng(seed).permutation(ROWS))
        yield from layouts.epochs(root, seed)
    if peers_python:
        source, out = root / layouts.FOLDERS[PLAIN], root / "peers.npz"
        subprocess.run(
            [peers_python, "-m", "benchmarks.sorted_classes.peers", source, str(seeds), out],
            cwd=Path(__file__).parents[2],
            env=os.environ | offline_environment(root),
            stdout=sys.stderr,
            check=True,
        )
        with np.load(out) as orders:
            yield from ((name, Epoch(ids)) for name in orders for ids in orders[name])


def targets(outcomes: dict[str, Outcome]) -> list[Figure]:
    def loss(name: str, beside: str) -> float:
        return mean(outcomes[beside].accuracy) - mean(outcomes[name].accuracy)

    unwarned = [name for name in layouts.SHUFFLED if loss(name, PERFECT) > POOR and not all(outcomes[name].warned)]
    return [
        *(Figure(f"{name}, below {PLAIN}", [loss(name, PLAIN)], most=0.02) for name in (GZIP, ZSTD)),
        Figure(f"{STORE}, below perfect", [loss(STORE, PERFECT)], most=0.01),
        Figure(f"Layouts over {POOR} below perfect with no warning", [len(unwarned)], most=0),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sorted_classes", description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="epochs of each contender (default: 5)")
    parser.add_argument(
        "--peers-python", type=program, metavar="PATH", help="the Python of an environment made by install_peers.sh"
    )
    parser.add_argument("--json", metavar="FILE", type=Path, help="also write every measurement here")
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error("--seeds must be positive.")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no folder {args.json.parent}.")

    task, outcomes = Task(), defaultdict(Outcome)
    with tempfile.TemporaryDirectory() as root:
        os.environ["DATAPIPES_CACHE"] = os.path.join(root, "cache")
        for name, epoch in epochs(Path(root), args.seeds, args.peers_python):
            if not np.array_equal(np.sort(epoch.ids), np.arange(ROWS)):
                sys.exit(f"{name} did not deliver each of the {ROWS:,} rows once.")
            score, outcome = task.score(epoch.ids), outcomes[name]
            outcome.classes.append(score.classes)
            outcome.accuracy.append(score.accuracy)
            outcome.warned.append(epoch.warned)
    rows = [[name, *outcome.cells()] for name, outcome in outcomes.items()]
    print(f"## Sorted classes\n\n{table(['Order', 'Classes a batch', 'Accuracy', 'Spread', 'Warned'], rows)}\n")
    show("Targets, on the mean accuracy", targets(outcomes))
    if args.json:
        args.json.write_text(json.dumps({name: asdict(outcome) for name, outcome in outcomes.items()}, indent=2))


if __name__ == "__main__":
    main()
