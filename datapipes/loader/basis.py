"""`Basis`: what a position rests on, and whether a pipe still fits it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from datapipes.chunk.numbering import OF_ROWS, Record, check_kept
from datapipes.errors import DataError
from datapipes.index.checks import BYTES, VERSIONS, Checks, differing
from datapipes.index.growth import Mark
from datapipes.loader.epochs import SavedPosition
from datapipes.mix.schedules import check_sources
from datapipes.plan.epoch import Blend, Choices
from datapipes.run.prepared import Prepared
from datapipes.run.revision import AS_IT_IS, Identity, Revision

Prepare = Callable[[Revision], Prepared]

AFRESH = "To go on without it, call set_epoch on a new loader."
_ADDED = (
    "If files were only added, name them so that they sort last, or move them aside for this epoch. A cache_chunks "
    "keeps its old rows only on a single source, with no third-party stage before it. A file or a database that has "
    "gained rows goes on only between epochs."
)
_MISREAD = (
    "If they are unchanged, an earlier release misread these files and gave other rows: the changelog lists such files."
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
    numberings: tuple[Record, ...] | None = None  # the states of releases up to 0.2 have none

    @staticmethod
    def of(pipe: Prepared) -> Basis:
        return Basis(pipe.identity, pipe.checks(), marks=pipe.marks, numberings=pipe.numbering_records)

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
        self._check_numberings(prepare)
        if not position.legs:
            return
        ignored = ["schedule"]
        if (schedule := self.revision.saved_schedule(self.identity, now.identity)) is not None:
            check_sources(schedule, now.identity["schedule"], position.epoch)
            ignored += ["mix", "rows"]
        then = self.as_it_was(prepare)
        if names := _differing(self.identity, then.identity, ignored):
            raise self._other_data(names, then.identity)
        edited = differing(self.checks, then.checks())
        if BYTES in edited:
            raise self._other_data(["contents"], then.identity)
        if VERSIONS in edited:
            raise DataError(
                "Remote files were written again after the state was saved, so some rows could now repeat and others "
                f"go missing. If they are as they were, finish this epoch on a local copy. {AFRESH}"
            )

    def _check_numberings(self, prepare: Prepare) -> None:
        now = prepare(AS_IT_IS)
        if self.numberings is not None:
            if self.numberings != now.numbering_records:
                check_kept(self.numberings, now.numberings)
            return
        splits = [numbering for numbering in now.numberings if numbering.name == OF_ROWS]
        if splits and replace(self, marks=()).as_it_was(prepare).identity["contents"] != self.identity["contents"]:
            raise splits[0].moved()

    def _other_data(self, names: Collection[str], here: Identity) -> DataError:
        differences = "; ".join(_difference(name, self.identity, here) for name in names)
        hints = []
        if set(names) & _OF_FILES and not set(names) - _OF_FILES - _HASHED.keys():
            hints = [_ADDED] if self.numberings is not None else [_ADDED, _MISREAD]
        found = f"The state was saved with other data or settings: {differences}. An epoch must end on the same ones."
        return DataError(" ".join([found, *hints, AFRESH]))


def _differing(saved: Identity, here: Identity, ignored: Collection[str]) -> list[str]:
    names = [name for name in {**saved, **here} if name not in ignored and saved.get(name) != here.get(name)]
    if names and ("stages" in saved) != ("stages" in here):
        return ["stages"]
    causes = [name for name in names if name not in ("blocks", "cache_bytes")]  # which follow from any other change
    return causes or (["blocks"] if names else [])


def _difference(name: str, saved: Identity, here: Identity) -> str:
    if name in _HASHED:
        return _HASHED[name]
    if any(isinstance(identity.get(name), str) for identity in (saved, here)):  # the hash of an op, under its name
        return f"{name} gives other rows"
    return f"{name} is {saved.get(name)} in the state and {here.get(name)} here"
