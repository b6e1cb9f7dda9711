"""Write samples of the running code into tests/frozen/v<its state version>/.

    python -m tests.frozen.freeze [PATTERN ...]

Patterns such as `states/mix*` choose the cases. Only cases that have no sample there get one.
A sample stands for what users have stored, so none is overwritten.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from dataclasses import asdict
from fnmatch import fnmatch
from functools import partial
from itertools import islice, repeat
from pathlib import Path

from torch.utils.data.datapipes.iter import IterableWrapper

import datapipes as dp
from tests.frozen import data
from tests.frozen.cases import CACHES, INDEXES, ONE_DRAW, ONLY_RESUMED, STATES, STORES, USER_CODE
from tests.frozen.samples import EXPECTED_WARNINGS, FROZEN, batches_after, environment, in_order, loader_of, summary


def state_version():
    with dp.Loader(IterableWrapper([0]).distribute_even(1)) as loader:
        return loader.state_dict()["version"]


def sample_of(case, build):
    state = None
    saving = case.saved_from or build
    for topology, rows in [*zip(case.before, repeat(case.begun_with or saving)), (case.same, saving)]:
        with loader_of(rows(), topology, 0) as loader:
            loader.load_state_dict(state) if state else loader.set_epoch(case.epoch)
            batches = iter(loader)
            list(islice(batches, case.steps))
            state = loader.state_dict()
            unbroken = [summary(batch) for batch in batches]
    assert state["legs"], "The state must lie within an epoch. Take fewer steps."
    sample = {"environment": environment(), "state": state}
    for where, topology in (("same", case.same), ("other", case.other)):
        sample[where] = {"topology": asdict(topology), "batches": batches_after(state, build(), topology)}
    assert sample["same"]["batches"][0] == unbroken, "The resumed run differs from the unbroken one."
    return sample


def freeze_state(case, path):
    return sample_of(case, case.rows)


def freeze_cache(case, path):
    cache = Path("caches", path.stem)
    sample = sample_of(case, partial(case.rows, cache))
    shutil.copytree(cache, path.with_suffix(""))
    return sample


def freeze_index(case, path):
    Path("user_code.py").write_text(f"{USER_CODE}\nregister()\n")
    index = path.with_suffix(".index")
    command = ["index", *case.indexed_with, "--output", index]
    same_code = {**os.environ, "PYTHONPATH": str(Path(dp.__file__).parents[1])}
    subprocess.run([sys.executable, "-m", "datapipes", *command], env=same_code, check=True, timeout=200)
    return sample_of(case, partial(case.rows, index))


def freeze_store(stored, path):
    stored.write(stored.rows(), path.with_suffix(""), **stored.options)
    stored.then(path.with_suffix(""))
    sample = sample_of(stored.case, partial(stored.case.rows, path.with_suffix("")))
    return sample | {"in_order": in_order(path.with_suffix(""))}


def main(scratch, patterns):
    os.chdir(scratch)
    os.environ["DATAPIPES_CACHE"] = str(scratch / "index-cache")
    warnings.simplefilter("error", UserWarning)
    for start in EXPECTED_WARNINGS:
        warnings.filterwarnings("ignore", start)
    version = FROZEN / f"v{state_version()}"
    print(f"Freezing {Path(dp.__file__).resolve().parent} into {version}")
    data.lay_out(version, scratch)
    data.keep_missing(version, scratch)
    kinds = [
        ("states", {name: case for name, case in STATES.items() if not name.startswith(ONLY_RESUMED)}, freeze_state),
        ("caches", {name: case for name, case in CACHES.items() if name not in ONE_DRAW}, freeze_cache),
        ("indexes", INDEXES, freeze_index),
        ("stores", STORES, freeze_store),
    ]
    for kind, cases, freeze in kinds:
        (version / kind).mkdir(exist_ok=True)
        for name, case in cases.items():
            path = version / kind / f"{name}.json"
            if not any(fnmatch(f"{kind}/{name}", pattern) for pattern in patterns):
                continue
            if path.exists():
                print(f"{kind}/{name} is frozen already, and is not overwritten")
            else:
                path.write_text(json.dumps(freeze(case, path), indent=1) + "\n")
                print(f"{kind}/{name} is written")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), sys.argv[1:] or ["*"])
