"""CSV and its relatives with other separators."""

from datapipes.formats.csv.format import CsvFormat

__all__ = ["CsvFormat"]
