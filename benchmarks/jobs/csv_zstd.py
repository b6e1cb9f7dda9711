"""The protein job on 256 zstd files."""

import zstandard

from benchmarks.jobs import proteins

JOB = proteins.compressed("zst", zstandard.compress)
