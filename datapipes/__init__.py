"""Fast, even and resumable data loading for PyTorch, straight from your files.

The names in `__all__` and the functional names of the stages are public. All modules below this one are private.
"""

from datapipes.chunk import Chunk
from datapipes.chunk.categories import encode_categories
from datapipes.chunk.crop import random_crop
from datapipes.chunk.encode import encode_chars
from datapipes.chunk.flat import ragged
from datapipes.chunk.mask import mask_tokens
from datapipes.chunk.stack import stack_columns
from datapipes.collate.causal_lm import collate_causal_lm
from datapipes.collate.flat import collate_flat
from datapipes.collate.graphs import collate_graphs
from datapipes.errors import DataError
from datapipes.integrations.dataloader2 import ReadingService
from datapipes.integrations.loader import Loader
from datapipes.integrations.transformers.mixin import TrainerMixin
from datapipes.pipes.from_dataset import from_dataset
from datapipes.pipes.from_table import from_table
from datapipes.pipes.mix import mix
from datapipes.pipes.open_store import open_store
from datapipes.pipes.register_parser import register_parser
from datapipes.pipes.shard_files import shard_files
from datapipes.pipes.write_results import write_results
from datapipes.pipes.write_store import write_store
from datapipes.pipes.zip_lines import zip_lines

__all__ = [
    "Chunk",
    "DataError",
    "Loader",
    "ReadingService",
    "TrainerMixin",
    "collate_causal_lm",
    "collate_flat",
    "collate_graphs",
    "encode_categories",
    "encode_chars",
    "from_dataset",
    "from_table",
    "mask_tokens",
    "mix",
    "open_store",
    "ragged",
    "random_crop",
    "register_parser",
    "shard_files",
    "stack_columns",
    "write_results",
    "write_store",
    "zip_lines",
]
