"""Parquet, by row group."""

from datapipes.formats.parquet.format import ParquetFormat

__all__ = ["ParquetFormat"]
