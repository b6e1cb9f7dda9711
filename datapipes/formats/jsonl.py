from datapipes.formats.base import Format


class JsonlFormat(Format):
    name = "jsonl"
