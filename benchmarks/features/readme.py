"""The README's program for CSV files, as it is written there, on the protein job's files.

The clock covers all of it, from an empty cache: indexing, starting four workers, and ten epochs with `int32` ids. The
hand loop of the protein job runs one epoch in each round, with `uint8` ids. DataLoader2 must be installed.
"""

import os
import re
import tempfile
import time
from pathlib import Path

from benchmarks.features import Bench, empty_cache
from benchmarks.figures import Figure, in_turns, ratios
from benchmarks.jobs import proteins

README = Path(__file__).parents[2] / "README.md"


def measure(bench: Bench) -> list[Figure]:
    program = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)[1]

    def rate() -> float:
        names = {}
        with empty_cache():
            start = time.perf_counter()
            exec(program, names)
            seconds = time.perf_counter() - start
            names["loader"].shutdown()
            bench.check(names["pipe"].source_datapipe.count_rows())
        return (names["epoch"] + 1) * bench.rows / seconds

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # each feature has a process of its own
        os.symlink(bench.data.source, "proteins")
        hand_loop = proteins.hand_loop(proteins.read_csv, bench.data)
        rates = in_turns({"ours": rate, "by hand": lambda: bench.rate(hand_loop)}, bench.rounds)
    return [Figure("Rows a second", rates["ours"]), Figure("To the hand loop", ratios(rates["ours"], rates["by hand"]))]
