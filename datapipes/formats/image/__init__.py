"""Images: a row a file."""

from datapipes.formats.image.format import ImageFormat

__all__ = ["ImageFormat"]
