"""`sliding_windows`"""

from __future__ import annotations

from typing import Any

from torch.utils.data import IterDataPipe, functional_datapipe

from datapipes.errors import whole_number
from datapipes.ops.sliding_windows.op import SlidingWindows
from datapipes.pipes.op_stage import OpStage
from datapipes.pipes.split_rows import splits_in


@functional_datapipe("sliding_windows")
class SlideWindows(OpStage):
    """Give one row for each `length` consecutive rows. Each column gains a first axis of that length.

    A series that is shorter gives no window. A window has the number of its first row. The first use runs the stages up
    to here over all the data, and caches where the series begin. Earlier maps run a whole shuffle window ahead.

    Args:
        length: The rows in a window.
        stride: From the start of one window to that of the next. It starts anew with each series.
        by: The column that names each row's series, and stays one value. Its rows must follow each other, in one file
            or several. By default each file is a series.

    Example:
        >>> windows = rows.vectorized_map(dp.stack_columns(["load", "price"], into="x")).sliding_windows(96, by="site")
    """

    def __init__(
        self, source_datapipe: IterDataPipe[Any], length: int, *, stride: int = 1, by: str | None = None
    ) -> None:
        if not isinstance(by, str | None):
            raise TypeError(f"by must name one column, got {by!r:.80}. To go by several, join them in a map.")
        for split in splits_in(source_datapipe):
            if split.by is None or split.by != by:
                raise TypeError(
                    f"split_rows(by={split.by!r}) may take rows out of a series of sliding_windows(by={by!r}), so "
                    "those of a window would not follow each other. Name the series' column in both, or split after "
                    "sliding_windows, or part the rows by time with vectorized_filter."
                )
        op = SlidingWindows(whole_number("length", length), whole_number("stride", stride), by)
        super().__init__(source_datapipe, op)
