from datapipes.formats.hdf5.format import Hdf5Format

__all__ = ["Hdf5Format"]
