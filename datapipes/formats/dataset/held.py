"""The user's data set, in whichever process reads it."""

from __future__ import annotations

import uuid
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
from torch.utils.data import Subset

from datapipes.errors import DataError, add_note, listed
from datapipes.files.cache import digest
from datapipes.formats.ase import all_keys, ids_and_times, is_ase_database, one_connection
from datapipes.formats.dataset.marks import marks_of
from datapipes.functions.handles import own_file_positions, pickled_with_handles, watch_forks
from datapipes.threads import user_code

_alive: WeakValueDictionary[str, Held] = WeakValueDictionary()  # by token


class Held:
    """A user's data set, which all copies of a pipe in one process share.

    DataLoader2 copies a pipe by pickling it. Such a copy finds the data set by its token.
    """

    def __init__(self, dataset: Any) -> None:
        self.name = type(dataset).__name__
        self.length = len(dataset)
        self.marks = marks_of(dataset)
        self._dataset = dataset
        self._ids = None  # the id of each row, in one of ASE's databases
        self.known_fields: list[str] = []  # whichever rows have them
        database = dataset.dataset if type(dataset) is Subset else dataset
        if is_ase_database(database):
            ids, times = ids_and_times(database)
            self._dataset = database
            self.known_fields = all_keys(database)
            self._ids = ids if database is dataset else ids[dataset.indices]
            self.marks.append(digest(ids, times))
        self._fault = ""  # why the data set has not come to this process
        self._token = uuid.uuid4().hex
        _alive[self._token] = self
        watch_forks()

    def fetch(self, numbers: list[int]) -> Any:
        """A list of these rows, or whatever the data set's `__getitems__` gives."""
        if self._fault:
            raise TypeError(
                f"The data set {self.name} cannot be sent to a spawned worker ({self._fault}). Let it open that handle "
                'on first use, and leave it out in __getstate__. Or pass multiprocessing_context="fork".'
            )
        own_file_positions()
        keys = numbers if self._ids is None else self._ids[numbers].tolist()
        rows: list[Any] = []
        fetch_many = getattr(self._dataset, "__getitems__", None)
        try:
            with user_code(), one_connection(self._dataset):
                if fetch_many:
                    return fetch_many(keys)
                for key in keys:
                    rows.append(self._dataset[key])
        except Exception as error:
            place = f"rows {listed(numbers, 8)}" if fetch_many else f"row {numbers[len(rows)]}"
            if isinstance(error, StopIteration):  # which would end, without a word, whatever loop lies above
                raise DataError(f"The data set {self.name} raised StopIteration at {place}.") from error
            add_note(error, f"In the data set {self.name}, at {place}. It must give all rows from 0 to its len() - 1.")
            raise
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        fields = dict(vars(self))
        try:
            fields["_dataset"] = pickled_with_handles(self._dataset)
        except Exception as error:  # which matters only if it leaves this process
            fields |= {"_dataset": cloudpickle.dumps(None), "_fault": str(error)}
        return _restored, (fields,)


def _restored(fields: dict[str, Any]) -> Held:
    if (held := _alive.get(fields["_token"])) is None:
        held = _alive[fields["_token"]] = Held.__new__(Held)
        vars(held).update(fields, _dataset=cloudpickle.loads(fields["_dataset"]))
        watch_forks()
    return held
