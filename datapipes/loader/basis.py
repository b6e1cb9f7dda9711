"""`Basis`: what a position rests on, and whether a pipe still fits it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from datapipes.errors import DataError
from datapipes.files.file import listed_paths
from datapipes.index.checks import BYTES, VERSIONS, Checks, differing
from datapipes.index.growth import Mark, has_kept_numbers
from datapipes.loader.epochs import SavedPosition
from datapipes.mix.schedules import check_sources
from datapipes.plan.epoch import Blend, Choices
from datapipes.run.prepared import Prepared
from datapipes.run.revision import AS_IT_IS, Identity, Revision

Prepare = Callable[[Revision], Prepared]

AFRESH = "To go on without it, call set_epoch on a new loader."
_MISREAD = (
    "If they are the same, an earlier release misread these files and gave other rows: the changelog lists such files."
)
_OF_FILES = {"files", "rows", "blocks", "contents"}
# What it means if these hashes of an identity differ.
_HASHED = {
    "contents": "the files' contents or their order differ",
    "stages": "the stages before distribute_even differ",
    "mix": "only one of the pipes has dp.mix, or its shares differ from those of a state of release 0.1",
    "filters": "the filters keep other rows",
    "explode": "explode gives other rows",
    "sampling": "sample_rows draws other rows",
    "packing": "pack_sequences gives other packs",
    "buckets": "the buckets differ",
    "lengths": "batch_by_budget finds other rows or lengths, or only one of the pipes has it",
    "blocks": "the files are cut into other blocks, as by other columns, parser options or maps before explode",
}


@dataclass(frozen=True)
class Basis:
    """Of a loaded state, or else of the last epoch that began."""

    identity: Identity
    checks: Checks = field(default_factory=dict)
    choices: Choices = field(default_factory=Choices)
    revision: Revision = AS_IT_IS
    marks: tuple[Mark, ...] = ()

    @staticmethod
    def of(pipe: Prepared) -> Basis:
        return Basis(pipe.identity, pipe.checks(), marks=pipe.marks)

    def as_it_was(self, prepare: Prepare) -> Prepared:
        """The pipe as close to this basis as it can be."""
        return prepare(self.revision.fitted(self.identity, self.marks, lambda revision: prepare(revision).identity))

    def choices_at(self, position: SavedPosition) -> Choices:
        """With the past of a mixture, which may have other weights now."""
        begun = position.epoch - (not position.legs)
        if self.choices.blend or "schedule" not in self.identity or begun < 0:
            return self.choices
        return replace(self.choices, blend=Blend.of_schedule(self.identity["schedule"], begun))

    def check(self, position: SavedPosition, prepare: Prepare) -> None:
        """Raise unless the pipe can go on from the position. Between epochs no row is due, so any data will do."""
        now = prepare(AS_IT_IS)
        if now.identity["contents"] != self.identity["contents"]:
            self._check_splits(now)
        if not position.legs:
            return
        ignored = ["schedule"]
        if (schedule := self.revision.saved_schedule(self.identity, now.identity)) is not None:
            check_sources(schedule, now.identity["schedule"], position.epoch)
            ignored += ["mix", "rows"]
        then = self.as_it_was(prepare)
        _check_same(self.identity, then.identity, ignored)
        edited = differing(self.checks, then.checks())
        if BYTES in edited:
            raise _other_data(["contents"], [_HASHED["contents"]])
        if VERSIONS in edited:
            raise DataError(
                "Remote files were written again after the state was saved, so some rows could now repeat and others "
                f"go missing. If they are as they were, finish this epoch on a local copy. {AFRESH}"
            )

    def _check_splits(self, now: Prepared) -> None:
        for source in now.split_by_number:
            number = now.sources.index(source)
            if self.marks and (number >= len(self.marks) or has_kept_numbers(source, self.marks[number])):
                continue
            raise DataError(
                f"The state was saved with other data than {listed_paths(source.growing().files())}, and its rows may "
                "have other numbers now. split_rows(by=None) goes by those, so rows that were trained on could join "
                "the other part. Keep the old files as they were, and name new ones so that they sort last. In a new "
                f"run, split by a column. {AFRESH}"
            )


def _check_same(saved: Identity, here: Identity, ignored: Collection[str]) -> None:
    names = [name for name in {**saved, **here} if name not in ignored and saved.get(name) != here.get(name)]
    if not names:
        return
    if ("stages" in saved) != ("stages" in here):
        names = ["stages"]
    else:  # these two follow from any other change of the data
        names = [name for name in names if name not in ("blocks", "cache_bytes")] or ["blocks"]
    raise _other_data(names, [_difference(name, saved, here) for name in names])


def _difference(name: str, saved: Identity, here: Identity) -> str:
    if name in _HASHED:
        return _HASHED[name]
    if any(isinstance(identity.get(name), str) for identity in (saved, here)):  # the hash of an op, under its name
        return f"{name} gives other rows"
    return f"{name} is {saved.get(name)} in the state and {here.get(name)} here"


def _other_data(names: Collection[str], differences: Collection[str]) -> DataError:
    reason = f" {_MISREAD}" if set(names) & _OF_FILES and not set(names) - _OF_FILES - _HASHED.keys() else ""
    return DataError(
        f"The state was saved with other data or settings: {'; '.join(differences)}. An epoch must end on "
        f"the same ones, though files may be added.{reason} {AFRESH}"
    )
