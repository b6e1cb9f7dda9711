"""What stored rows rest on, besides their source and the functions' code: the files that these read, and a trial."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from datapipes.files.read_stamps import first_changed, take_stamps
from datapipes.functions.reads import Reads
from datapipes.run.recipe import Recipe
from datapipes.store.trial import are_alike, memoized_results, repeatable_trial, run_trial, tried_files

# The `job` that wrote some rows, the stamps of its `files`, and whether it used `row_numbers`. After a trial, the
# `trials` by the name of the file that was tried, and the `memoized` results.
Record = dict[str, Any]


@dataclass
class Evidence:
    """Of the job that is running. A stream has no `recipe`, and so no trial."""

    job: str
    reads: Reads
    recipe: Recipe | None
    in_manifest: bool  # if not, it serves only to go on after a crash
    _was_tried: bool = False
    _found: Record = field(default_factory=dict)  # by the trial, until it is recorded

    def try_maps(self, also_last_file: bool = False) -> None:
        """Run the trial, once. That of the last file serves once the first has changed or gone."""
        if self._was_tried or not self.recipe:
            return
        self._was_tried = True
        names = {block: name for name, block in tried_files(self.recipe).items()}
        trials = {}
        if trial := repeatable_trial(self.recipe):
            trials[names[0]] = trial
            if also_last_file and (last := max(names)):
                trials[names[last]] = run_trial(self.recipe, last)
        self._found = {"trials": trials, "memoized": memoized_results(self.recipe)}

    def take_record(self) -> Record:
        """Of what has been found since the last one."""
        record = {
            "job": self.job,
            "files": take_stamps(self.reads),
            "row_numbers": self.reads.row_numbers,
            **self._found,
        }
        self._found = {}
        return record

    def change_since(self, records: list[Record]) -> str:
        """Why rows that were written under these records are out of date. Empty if they are not."""
        records = [record for record in records if record["job"] != self.job]
        if not records:
            return ""
        then = joined(records)
        if path := first_changed(then["files"]):
            return f"{path} has changed, which a function reads"
        if self.recipe and then["trials"]:
            blocks = tried_files(self.recipe)
            if (name := next(filter(blocks.__contains__, then["trials"]), None)) is None:
                return "its first and last file have changed, on which its maps were tried"
            if not are_alike(then["trials"][name], run_trial(self.recipe, blocks[name])):
                return "its maps now give other values"
            now = memoized_results(self.recipe)
            if any(now.get(call, result) != result for call, result in then["memoized"].items()):
                return "a helper under lru_cache now gives another result"
        return ""


def joined(records: list[Record]) -> Record:
    """One for all the rows of a store."""
    stamps = dict.fromkeys(tuple(stamp) for record in records for stamp in record["files"])
    tried: Record = next((record for record in records if record.get("trials")), {"trials": {}, "memoized": {}})
    row_numbers = any(record["row_numbers"] for record in records)
    return {**tried, "job": records[-1]["job"], "files": list(map(list, stamps)), "row_numbers": row_numbers}


def records_in(manifest: dict[str, Any]) -> list[Record]:
    return [manifest["evidence"]] if "evidence" in manifest else []
