"""The token job with each row compressed by HDF5's gzip filter."""

from benchmarks.jobs import tokens

JOB = tokens.job(12_000, "gzip")
