"""The stages, one a file. Importing a stage registers its functional name."""

from datapipes.pipes import batched_parse, chunk_shuffle, distribute_even, register_parser, shard_files, vectorized_map

__all__ = ["batched_parse", "chunk_shuffle", "distribute_even", "register_parser", "shard_files", "vectorized_map"]
