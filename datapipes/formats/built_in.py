"""The formats that come with the package."""

from datapipes.formats.arrow import ArrowFormat
from datapipes.formats.base import Format
from datapipes.formats.csv import CsvFormat
from datapipes.formats.fasta import FastaFormat
from datapipes.formats.hdf5 import Hdf5Format
from datapipes.formats.image import ImageFormat
from datapipes.formats.jsonl import JsonFormat, JsonlFormat
from datapipes.formats.numpy import NumpyFormat
from datapipes.formats.parquet import ParquetFormat
from datapipes.formats.pickle import PickleFormat
from datapipes.formats.tar import TarFormat
from datapipes.formats.text import TextFormat
from datapipes.formats.tokens import TokensFormat
from datapipes.formats.torch_files import TorchFormat

BUILT_IN: tuple[type[Format], ...] = (
    ArrowFormat,
    CsvFormat,
    FastaFormat,
    Hdf5Format,
    ImageFormat,
    JsonFormat,
    JsonlFormat,
    NumpyFormat,
    ParquetFormat,
    PickleFormat,
    TarFormat,
    TextFormat,
    TokensFormat,
    TorchFormat,
)
TABLES = (ArrowFormat, CsvFormat, JsonFormat, JsonlFormat, ParquetFormat)
