"""NumPy's .npy and .npz files."""

from datapipes.formats.numpy.format import NumpyFormat

__all__ = ["NumpyFormat"]
