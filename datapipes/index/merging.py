"""Give a huge source larger blocks. Every process holds several numbers for each, and plans epochs over them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from datapipes.formats import base
from datapipes.formats.base import JOINED, NBYTES, ROWS, STOP, Scan
from datapipes.plan.spans import edges_of

MOST_BLOCKS = 1 << 22  # which is 1 TiB in blocks of the usual size


def block_bytes_for(scans: Sequence[Scan]) -> int:
    """It doubles when the source does, so that a new file seldom changes the blocks of the others."""
    nbytes = sum(int(scan.blocks[:, NBYTES].sum()) for scan in scans)
    return base.BLOCK_BYTES << (nbytes // (MOST_BLOCKS * base.BLOCK_BYTES)).bit_length()


def merged(scan: Scan, block_bytes: int) -> Scan:
    """The blocks that start within the same `block_bytes` of a file become one. In a file that has runs, those stay."""
    if block_bytes == (scan.merged_to or base.BLOCK_BYTES) or not len(scan.blocks):
        return scan
    blocks = scan.blocks
    is_first = np.diff(edges_of(blocks[:, NBYTES])[:-1] // block_bytes, prepend=-1) > 0
    if blocks[:, JOINED].any():
        is_first |= blocks[:, JOINED] == 0
    firsts = np.flatnonzero(is_first)
    table = blocks[firsts]
    table[:, STOP] = blocks[np.append(firsts[1:], len(blocks)) - 1, STOP]
    table[:, [ROWS, NBYTES]] = np.add.reduceat(blocks[:, [ROWS, NBYTES]], firsts)
    return replace(scan, blocks=table, merged_to=block_bytes)
