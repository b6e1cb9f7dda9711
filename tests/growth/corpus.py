"""A folder that grows, and ranks that take a few steps on it."""

import json
import os
import signal
from itertools import islice

import datapipes as dp
from tests.support import ids_of, sequence_of


class Corpus:
    """CSV files of `id,sequence`. Ids count on in the order in which the files are added."""

    def __init__(self, folder, first_id=0):
        self.folder = folder
        self.files = {}
        self._next_id = first_id
        self._time = 10**18
        folder.mkdir(parents=True)

    def add(self, name, rows):
        ids = list(range(self._next_id, self._next_id + rows))
        self._next_id += rows
        self._time += 10**9
        path = self.folder / f"{name}.csv"
        path.write_text("id,sequence\n" + "".join(f"{row},{sequence_of(row)}\n" for row in ids))
        os.utime(path, ns=(self._time, self._time))
        self.files[name] = ids
        return self

    def add_many(self, names, rows):
        for name in names:
            self.add(name, rows)
        return self

    def remove(self, name):
        (self.folder / f"{name}.csv").unlink()
        del self.files[name]

    def ids(self):
        return sorted(row for ids in self.files.values() for row in ids)

    def rows(self):
        return dp.shard_files(self.folder).batched_parse_csv()


class Noting:
    """A map and a filter that note their rows in a file, so that other processes count too."""

    def __init__(self, log):
        self._log = str(log)
        log.write_text("")

    def keep(self, chunk):
        with open(os.environ.get("OWN_LOG", self._log), "a+") as file:
            file.write("".join(f"{row}\n" for row in chunk["id"].tolist()))
            file.seek(0)
            if (most := os.environ.get("KILLED_AFTER")) and len(file.read().split()) > int(most):
                os.kill(os.getpid(), signal.SIGKILL)
        return chunk["id"] % 5 > 0

    def double(self, chunk):
        self.keep(chunk)
        return {"double": chunk["id"] * 2}

    def take(self):
        with open(self._log, "r+") as file:
            rows = list(map(int, file.read().split()))
            file.truncate(0)
        return rows


def play(pipe_of, ranks, state, steps=None, skip=0):
    """Up to so many steps of an epoch, one rank after the other. Gives their ids, and the state after them."""
    taken = []
    states = []
    for rank in range(ranks):
        with dp.Loader(pipe_of(rank=rank, world_size=ranks)) as loader:
            if state:
                loader.load_state_dict(json.loads(json.dumps(state)))
            loader.skip(skip)
            taken.append(ids_of(islice(loader, steps)))
            states.append(loader.state_dict())
    assert len(set(map(len, taken))) == 1
    assert all(other == states[0] for other in states)
    assert len(json.dumps(states[0])) < 4096
    return [row for batches in taken for batch in batches for row in batch], states[0]


def column(pipe, name="id"):
    return [value for chunk in pipe for value in chunk[name].tolist()]
