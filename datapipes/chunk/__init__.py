"""Rows held by column: the type that all parts pass around."""

from datapipes.chunk.chunk import Chunk

__all__ = ["Chunk"]
