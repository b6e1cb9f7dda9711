from datapipes.formats.base import Format


class NumpyFormat(Format):
    name = "numpy"
