from datapipes.formats.base import Format


class FastaFormat(Format):
    name = "fasta"
