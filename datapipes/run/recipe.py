"""`Recipe`: what a chain of our stages asks for. Making one reads nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from datapipes.batching.batcher import Batcher, Batching
from datapipes.batching.fixed import FixedBatcher
from datapipes.mix.mixture import MixSettings, Mixture
from datapipes.ops.input import Input
from datapipes.ops.op import Op
from datapipes.plan.windows import Shuffle


@dataclass(frozen=True)
class Recipe:
    inputs: tuple[Input, ...]
    shuffle: Shuffle = field(default_factory=Shuffle)
    mix: MixSettings | None = None
    batching: Batching | None = None  # None for batches of the sink's size
    virtual_ranks: int | None = None

    def then(self, op: Op) -> Recipe:
        """An op after a mixture acts on each source."""
        return replace(self, inputs=tuple(input.then(op) for input in self.inputs))

    def ops(self) -> list[Op]:
        return [op for input in self.inputs for op in input.ops]

    def skips_rows(self) -> bool:
        return any(op.skips_rows for op in self.ops())

    def mixture(self, inputs: Sequence[Input]) -> Mixture:
        return Mixture(inputs, self.mix, self.shuffle, self.virtual_ranks)

    def batcher(self) -> Batcher:
        """Index and survey the sources."""
        if self.batching is None:
            return FixedBatcher(self.mixture(self.inputs), {})
        return self.batching.batcher(self.inputs, self.mixture)
