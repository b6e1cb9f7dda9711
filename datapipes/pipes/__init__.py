"""The stages, one a file. Importing a stage registers its functional name."""

from datapipes.pipes import (  # noqa: F401
    batched_parse,
    bucket_by_length,
    cache_chunks,
    chunk_shuffle,
    distribute_even,
    explode,
    lookup,
    register_parser,
    shard_files,
    vectorized_filter,
    vectorized_map,
)
