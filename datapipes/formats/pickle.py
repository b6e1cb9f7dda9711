from datapipes.formats.base import Format


class PickleFormat(Format):
    name = "pickle"
