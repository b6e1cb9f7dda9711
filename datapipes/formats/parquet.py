from datapipes.formats.base import Format


class ParquetFormat(Format):
    name = "parquet"
