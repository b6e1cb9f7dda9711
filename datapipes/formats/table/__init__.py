"""Rows that are in memory, as a format."""

from datapipes.formats.table.format import TableFormat

__all__ = ["TableFormat"]
