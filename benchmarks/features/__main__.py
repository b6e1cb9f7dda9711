"""Measure single features of datapipes, such as packing or the memory of a run."""

import importlib
import os
import tempfile

from benchmarks import features, options
from benchmarks.figures import apart, table
from benchmarks.job import Data, module_names
from benchmarks.jobs.proteins import JOB

NAMES = module_names(features)
ON_PROTEINS = {
    "balance",
    "bytes-read",
    "first-run",
    "heavy-map",
    "latency",
    "masked",
    "memory",
    "one-file",
    "readme",
    "sampling",
    "waiting",
}


def main() -> None:
    parser = options.new_parser("benchmarks.features", __doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)} (default: all)")
    options.add_rounds(parser, 3)
    options.add_data(parser)
    args = parser.parse_args()
    names = args.names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"no feature named {', '.join(sorted(unknown))}. Choose from {', '.join(NAMES)}.")
    rows = max(1, round(JOB.rows * args.scale))
    data = Data(args.data / f"proteins-v{JOB.version}-{rows}")
    bench = features.Bench(data, rows, args.rounds, args.scale)

    # All work happens in children, so that none inherits the threads or the freed memory of another.
    if ON_PROTEINS.intersection(names):
        apart("fork", bench.make_data)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["DATAPIPES_CACHE"] = cache
        for name in names:
            module = importlib.import_module(f"{features.__name__}.{name.replace('-', '_')}")
            lines = [figure.cells() for figure in apart("fork", module.measure, bench)]
            print(f"## {name}: {module.__doc__.splitlines()[0]}\n")
            print(table(["Measure", "Median", "Spread"], lines), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
