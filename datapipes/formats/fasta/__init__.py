"""FASTA, by record or by window."""

from datapipes.formats.fasta.format import FastaFormat

__all__ = ["FastaFormat"]
