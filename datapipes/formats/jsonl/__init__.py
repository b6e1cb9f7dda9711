"""JSON Lines, and JSON files that hold one array of records."""

from datapipes.formats.jsonl.format import JsonlFormat
from datapipes.formats.jsonl.json_format import JsonFormat

__all__ = ["JsonFormat", "JsonlFormat"]
