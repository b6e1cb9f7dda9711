"""`distribute_even`"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any, Literal

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.chunk.pad_values import AUTO
from datapipes.collate.causal_lm import collate_causal_lm
from datapipes.collate.collator import Collator
from datapipes.collate.flat import collate_flat
from datapipes.collate.function import FunctionCollator
from datapipes.collate.graphs import collate_graphs
from datapipes.collate.padded import PadCollator
from datapipes.errors import one_of, whole_number
from datapipes.integrations.torch_loaders.arguments import explains_arguments
from datapipes.integrations.torch_loaders.sink import TorchSink
from datapipes.loader.engine import SinkSettings
from datapipes.pipes.describe import chain_of, describe
from datapipes.pipes.stage import indexed_recipe, rows_from
from datapipes.plan.dealing import UNEVEN
from datapipes.ranks.topology import checked_ranks, ranks_in
from datapipes.stream.graph import batcher_of, is_shuffled, own_stages
from datapipes.stream.stage import recipe_of


@functional_datapipe("distribute_even")
class DistributeEven(TorchSink):
    """Shard the rows among ranks and workers, and batch them. Every rank takes the same number of steps.

    After a third-party stage, it reseeds stages such as `.shuffle()` for each epoch and refuses a `sharding_filter`,
    since it shards by itself. `chunk.row_numbers` then counts the rows as they come from the last such stage.

    The virtual ranks of a process share its limits on open files. Where a rank has more workers than virtual ranks,
    several read the same window and each maps only its own rows. To divide those rows, the main process first runs the
    maps on 8 rows of each source. torch's own loaders repeat work unless their workers divide a rank's virtual ranks.

    Args:
        batch_size: Rows in a batch, per rank. None after `bucket_by_length` or `batch_by_budget`.
        uneven: How an epoch ends. "exact" makes the last batches smaller. "drop" leaves out the rows that do not fill
            a step. "pad" fills it with repeats and adds `row_mask`, which on some ranks can end all false.
        pad_value: What ragged columns are padded with: by default a vocabulary's own id, or else 0. Labels and masks
            have values of their own, unless a dict by column names them. None gives lists of tensors.
        collate: `dp.collate_flat()`, `dp.collate_graphs()` or `dp.collate_causal_lm(column)`, which do not pad. Or
            any `collate_fn`, which runs in the workers. It gets a batch's rows as a list of dicts, with tensors for
            arrays, NumPy's scalars for numbers under 64 bits, and Python's own values for all else.
        virtual_ranks: Plan each epoch for this many ranks. Any number of ranks that divides it then gets the same
            global batches, with any number of workers.
        group: A process group, or one dimension of a device mesh, whose ranks share the rows.
        rank: With `world_size`, overrides the process group and torchrun's variables. Several processes may have one
            rank, and a process that reads nothing is not waited for.
        world_size: The number of ranks that share the rows.

    Example:
        >>> for batch in pipe.distribute_even(batch_size=256):
        ...     batch["tokens"], batch["tokens_length"], batch["label"]
    """

    @explains_arguments("distribute_even")
    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        batch_size: int | None = None,
        *,
        uneven: str = "exact",
        pad_value: float | Mapping[str, float | None] | Literal["auto"] | None = "auto",
        collate: Collator | Callable[[list[dict[str, Any]]], Any] | None = None,
        virtual_ranks: int | None = None,
        group: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        rows_from(source_datapipe, "distribute_even")
        size = _checked_batch_size(source_datapipe, batch_size)
        if any(stage._loses_shuffle for stage in own_stages(source_datapipe)) and not is_shuffled(source_datapipe):
            raise TypeError(
                "cache_chunks keeps one order of the shuffled stream before it, for all epochs. Put "
                ".chunk_shuffle(seed=0) after cache_chunks."
            )
        rank, world_size = _named_rank(group, rank, world_size)
        collator = _collator(collate, pad_value)
        if virtual_ranks is not None:
            virtual_ranks = whole_number("virtual_ranks", virtual_ranks)
            indexed_recipe(source_datapipe, "virtual_ranks")
        settings = SinkSettings(size, one_of("uneven", uneven, UNEVEN), collator, rank, world_size, virtual_ranks)
        super().__init__(source_datapipe, settings)

    def __repr__(self) -> str:
        given = self._settings
        sized = [] if batcher_of(self.source_datapipe) else [f"batch_size={given.batch_size}"]
        collation = [f"collate={given.collator!r}"]
        if isinstance(given.collator, PadCollator):  # `describe` would leave out pad_value=None
            collation = [] if given.collator.pad_value == AUTO else [f"pad_value={given.collator.pad_value!r}"]
        options = {"uneven": None if given.uneven == "exact" else given.uneven, "virtual_ranks": given.virtual_ranks}
        place = {"rank": given.rank, "world_size": given.world_size}
        return describe(self.source_datapipe, "distribute_even", *sized, *collation, **options, **place)

    __str__ = __repr__

    def map(self, fn: Callable[..., Any], input_col: Any = None, output_col: Any = None) -> IterDataPipe[Any]:
        """Call `fn` on each batch. This is torch's own stage, with a `repr` that shows the chain."""
        mapped: IterDataPipe[Any] = IterDataPipe.functions["map"](self, fn, input_col, output_col)
        mapped.repr_hook = mapped.str_hook = chain_of
        return mapped


def _checked_batch_size(source: IterDataPipe[Any], batch_size: int | None) -> int:
    """The size that the plan works with. After a stage that forms batches it is 1, since those are dealt whole."""
    batcher = batcher_of(source)
    if batcher is None:
        if batch_size is None:
            raise ValueError(
                "distribute_even needs a batch_size, unless bucket_by_length or batch_by_budget stands before it."
            )
        return whole_number("batch_size", batch_size)
    if recipe_of(source) is None:
        raise TypeError(
            f"Only vectorized_map, vectorized_filter and chunk_shuffle may stand between {batcher} and "
            f"distribute_even, got {source!r:.200}. Move other stages after distribute_even."
        )
    if batch_size is not None:
        raise ValueError(f"{batcher} sets the batch sizes. Call distribute_even() without one.")
    return 1


def _named_rank(group: Any, rank: int | None, world_size: int | None) -> tuple[int, int] | tuple[None, None]:
    """The rank and the world size that the arguments name, if they do."""
    if group is not None:
        if rank is not None or world_size is not None:
            raise ValueError("group stands in place of rank and world_size. Pass the one, or the other two.")
        ranks = ranks_in(group)
    elif rank is None and world_size is None:
        return None, None
    elif rank is None or world_size is None:
        raise ValueError(f"Pass rank and world_size together, got rank={rank} and world_size={world_size}.")
    else:
        ranks = checked_ranks(rank, world_size)
    return ranks.rank, ranks.count


def _collator(collate: Any, pad_value: Any) -> Collator:
    if not (isinstance(pad_value, str) and pad_value == AUTO):
        for value in pad_value.values() if isinstance(pad_value, Mapping) else [pad_value]:
            if not isinstance(value, numbers.Real | None):
                raise TypeError(f"pad_value must be a number, None, or a dict of these by column, got {value!r}.")
    if collate is None:
        return PadCollator(pad_value)
    if isinstance(collate, Collator):
        collator = collate
    elif callable(collate) and collate not in (collate_causal_lm, collate_flat, collate_graphs):
        collator = FunctionCollator(collate)
    else:
        raise TypeError(
            "collate must be a function of a list of rows, or one of ours with the brackets, such as "
            f"dp.collate_flat(), got {collate!r:.80}."
        )
    if pad_value not in (AUTO, 0):
        raise ValueError(f"{collator!r} pads nothing. Leave out pad_value, or collate.")
    return collator
