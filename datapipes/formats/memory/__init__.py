"""Rows that are in memory, as a format."""

from datapipes.formats.memory.format import TableFormat

__all__ = ["TableFormat"]
