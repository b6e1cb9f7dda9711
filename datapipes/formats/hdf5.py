from datapipes.formats.base import Format


class Hdf5Format(Format):
    name = "hdf5"
