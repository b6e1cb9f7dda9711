"""WebDataset shards: a row a sample, and a column an extension."""

from datapipes.formats.tar.format import TarFormat

__all__ = ["TarFormat"]
