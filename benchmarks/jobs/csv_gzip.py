"""The protein job on 256 gzip files, which is as many as one reader keeps open."""

import gzip

from benchmarks.jobs import proteins

JOB = proteins.compressed("gz", lambda data: gzip.compress(data, 4))
