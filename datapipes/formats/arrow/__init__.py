"""Arrow IPC files and streams, by record batch."""

from datapipes.formats.arrow.format import ArrowFormat

__all__ = ["ArrowFormat"]
