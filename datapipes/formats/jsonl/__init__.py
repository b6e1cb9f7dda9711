"""JSON Lines: one JSON object a line."""

from datapipes.formats.jsonl.format import JsonlFormat

__all__ = ["JsonlFormat"]
