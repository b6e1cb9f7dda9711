"""Compare datapipes with other loaders. Run `python -m benchmarks --help`."""
